import { get, poll } from "./api.js";
import { fill, h, table } from "./dom.js";

const resources = { cpus: "CPUs", gpus: "GPUs" };

export function showQuotas({ main, signal }) {
  const all = h("div");
  main.replaceChildren(h("h1", {}, "Quotas"), all);
  poll(signal, 3000, async () => fill(all, (await get("/v1/quotas", signal)).quotas.map(section)));
}

const section = (quota) => [
  h("h2", {}, quota.name, h("span", { class: "faint" }, ` · ${quota.waiting} waiting`)),
  table(["Of", "Resource", "Used", ""], quota.limits.map((limit) => {
    const of = [limit.flavor, limit.machine, limit.provisioning].filter(Boolean).join(" ") || "all";
    const resource = resources[limit.resource] ?? limit.resource;
    const meter = h("meter", { value: limit.used, max: limit.limit, high: limit.limit * 0.9, optimum: 0, "aria-label": `${of} ${resource}` });
    return [of, resource, `${limit.used} of ${limit.limit}`, h("td", { class: "wrap" }, meter)];
  })),
];
