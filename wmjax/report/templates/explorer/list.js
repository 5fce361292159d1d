// The list of rides and its filters. It is one stop for the Tab key, and the arrows move within it.

const FILTERS = [...document.querySelectorAll("#filters select")];
const matching = () =>
  [...DATA.rides.keys()].filter((index) => FILTERS.every(({ name, value }) => !value || DATA.rides[index][name] === value));

for (const filter of FILTERS) {
  const words = WORDS[filter.name];
  const values = Object.keys(words).filter((value) => DATA.rides.some((ride) => ride[filter.name] === value));
  filter.append(new Option("all", ""), ...values.map((value) => html("option", { value, title: words[value] }, value)));
}

function drawList() {
  const rows = matching().map((index) => {
    const { outcome, test, kind } = DATA.rides[index];
    const words = [html("small", {}, index + 1), html("i", { class: "dot", "data-outcome": outcome }), html("span", {}, outcome)];
    return html("li", {}, html("button", { "data-ride": index }, words, html("small", {}, kind ? `${test}, ${kind}` : test)));
  });
  byId("rides").replaceChildren(...rows);
  byId("count").textContent = rows.length ? `${rows.length} of ${counted(DATA.rides.length, "ride")}` : "No ride matches these filters";
}

function markInList(index) {
  const list = byId("rides");
  const [buttons, open] = [list.querySelectorAll("button"), list.querySelector(`[data-ride="${index}"]`)];
  for (const button of buttons) filled(button, { "aria-current": button === open, tabindex: button === (open ?? buttons[0]) ? 0 : -1 });
  if (!open) return;
  list.scrollTop = clamp(list.scrollTop, open.offsetTop + open.offsetHeight - list.clientHeight, open.offsetTop);
  if (list.contains(document.activeElement)) open.focus({ preventScroll: true });
}
