import { get } from "./api.js";
import { showList } from "./list.js";
import { showQuotas } from "./quotas.js";
import { showTask } from "./task.js";

let leave;

function route() {
  leave?.abort();
  leave = new AbortController();
  const main = document.querySelector("main");
  const [path, query] = location.hash.slice(1).split("?");
  const [, page, id] = path.split("/");
  const view = { main, signal: leave.signal, query: new URLSearchParams(query) };
  document.title = `${id ?? (page === "quotas" ? "Quotas" : "Tasks")} · Stint`;
  main.focus({ preventScroll: true });
  if (page === "tasks" && id) showTask(view, id);
  else if (page === "quotas") showQuotas(view);
  else showList(view);
}

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";
document.getElementById("theme").addEventListener("click", () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (root.dataset.theme = dark ? "light" : "dark"));
});
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
addEventListener("hashchange", route);
route();
get("/target").then((name) => (document.getElementById("target").textContent = `target: ${name}`));
