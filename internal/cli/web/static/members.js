import { get, poll, taskPath } from "./api.js";
import { fill, h, isFinal, state, states, taskPage } from "./dom.js";

const pageSize = 400;
// Colour alone would not tell states apart for everyone.
const signs = { provisioning: "…", running: "▸", succeeded: "✓", failed: "✕", rejected: "✕", cancelled: "–" };

export function membersOf({ signal, query }, array) {
  const from = Math.max(parseInt(query.get("from")) || 0, 0);
  const [counts, grid, pager] = [h("div", { class: "row" }), h("div", { class: "grid", keydown: move }), h("div", { class: "row" })];
  const link = (index, text) => h("a", { href: `${taskPage(array.id)}?from=${index}` }, text);
  poll(signal, 3000, async () => {
    const status = await get(taskPath(array.id), signal);
    const page = await get(`${taskPath(array.id)}/members?limit=${pageSize}&cursor=${from}`, signal);
    const failures = `#/?${new URLSearchParams({ search: `${array.id}-`, state: "failed", members: "on" })}`;
    fill(counts, states.map((name) => status.members[name] > 0 && state(name, `${status.members[name]} ${name}`)), status.members.failed > 0 && h("a", { href: failures }, "List the failed"));
    fill(grid, page.tasks.map((member, i) =>
      h("a", { href: taskPage(member.id), class: member.state, title: `${member.id}: ${member.message}`, "aria-label": `${member.id}, ${member.state}`, tabindex: i ? -1 : 0 },
        `${signs[member.state] ?? ""} ${member.array_index}`)));
    fill(pager, from > 0 && link(Math.max(from - pageSize, 0), "← Earlier members"), page.next && link(page.next, "Later members →"));
    return isFinal(status.state);
  });
  return [h("h2", {}, "Members"), counts, grid, pager];
}

// The grid is one stop of the Tab key, and the arrows move within it.
function move(event) {
  const cells = [...event.currentTarget.children];
  const columns = cells.filter((cell) => cell.offsetTop === cells[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (step) {
    event.preventDefault();
    cells[cells.indexOf(event.target) + step]?.focus();
  }
}
