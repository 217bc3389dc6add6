import { get, poll } from "./api.js";
import { fill, h, isFinal, span, state, states, table, taskLink, usd } from "./dom.js";

const pageSize = 50;

export function showList({ main, signal, query }) {
  const search = h("input", { type: "search", name: "search", class: "grow", "aria-label": "Search", placeholder: "Id, name or label=value, then Enter (/)", value: query.get("search") ?? "" });
  const filter = h("select", { name: "state", "aria-label": "State", change: apply },
    h("option", { value: "" }, "Any state"), states.map((name) => h("option", { selected: name === query.get("state") }, name)));
  const members = h("input", { type: "checkbox", name: "members", checked: query.has("members"), change: apply });
  const form = h("form", { class: "row", role: "search", submit: apply }, search, filter, h("label", {}, members, " Members of arrays"));
  const [rows, pager] = [h("div", { class: "scroll" }), h("div", { class: "row" })];
  main.replaceChildren(h("h1", {}, "Tasks"), form, rows, pager);

  let loading;
  signal.addEventListener("abort", () => loading.abort());
  load();

  // The form stays as it is, so that the keyboard does too.
  function apply(event) {
    event.preventDefault();
    query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    history.replaceState(null, "", `#/?${query}`);
    load();
  }

  function load() {
    loading?.abort();
    const { signal } = (loading = new AbortController());
    poll(signal, 3000, async () => {
      const { tasks, next, requests } = await readPage(query, signal, () => fill(pager, "Searching older tasks…"));
      fill(rows, tasks.length ? table(["Id", "Name", "State", "Where", "Preemptions", "Cost", "On demand", "Took", "Age"], tasks.map(row)) : nothing(query));
      fill(pager, query.has("cursor") && pageLink(query, "", "Newest"), next && pageLink(query, next, "Older →"));
      return requests > 3; // a long search is not repeated
    });
  }
}

// readPage goes on asking, since one request looks at only so many tasks.
async function readPage(query, signal, slow) {
  const page = { tasks: [], next: query.get("cursor") ?? "", requests: 0 };
  do {
    const asked = { state: query.get("state") ?? "", search: (query.get("search") ?? "").trim(), no_members: !query.has("members"), cursor: page.next, limit: pageSize - page.tasks.length };
    const answer = await get(`/v1/tasks?${new URLSearchParams(asked)}`, signal);
    page.tasks.push(...answer.tasks);
    page.next = answer.next;
    if (++page.requests === 3) slow();
  } while (page.next && page.tasks.length < pageSize && (page.tasks.length === 0 || page.requests < 10));
  return page;
}

function pageLink(query, cursor, text) {
  const to = new URLSearchParams(query);
  if (cursor) to.set("cursor", cursor);
  else to.delete("cursor");
  return h("a", { href: `#/?${to}` }, text);
}

const nothing = (query) => h("p", { class: "faint" }, query.size ? `No task matches${query.has("members") ? "" : ", leaving out members of arrays"}.` : "No tasks yet. Try: stint init && stint run task.yaml");

function row(task) {
  const counts = Object.entries(task.members ?? {});
  const sum = (entries) => entries.reduce((total, [, count]) => total + count, 0);
  const where = task.members ? `${sum(counts.filter(([name]) => isFinal(name)))} of ${sum(counts)} ended` : task.zone && `${task.zone}, ${task.provisioning}`;
  return [
    h("td", { class: "clip" }, taskLink(task.id)), h("td", { class: "clip", title: task.name }, task.name),
    [state(task.state), task.reason && task.reason !== task.state && h("span", { class: "faint" }, ` ${task.reason}`)],
    where, task.preemptions, usd(task.cost_usd), usd(task.on_demand_cost_usd),
    task.finished_at && span(Date.parse(task.finished_at) - Date.parse(task.submitted_at)), span(Date.now() - Date.parse(task.submitted_at)),
  ];
}
