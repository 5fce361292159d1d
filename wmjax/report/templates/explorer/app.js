// The page's state and controls. The address names the ride and the step, so any step can be linked to.

const state = { ride: 0, step: 0, compare: true, wholeCity: false, view: null, timer: null };
const filters = [...document.querySelectorAll("#filters select")];
const current = () => DATA.rides[state.ride];
const repairShown = () => (state.compare ? current().repaired : undefined);
const finalStep = () => lastStep(repairShown() ?? current());
const matching = () =>
  [...DATA.rides.keys()].filter((index) => filters.every(({ name, value }) => !value || DATA.rides[index][name] === value));

function draw() {
  const [ride, repaired] = [current(), repairShown()];
  const step = (state.step = clamp(state.step, 0, finalStep()));
  const parting = repaired && step === lastStep(ride) ? repaired : undefined;
  const read = step > lastStep(ride) ? repaired : ride;

  byId("title").textContent = `Ride ${state.ride + 1}, ${ride.test}: ${DATA.ids[ride.node[0]]} → ${DATA.ids[ride.goal]}`;
  drawTimeline(byId("timeline"), ride, repaired, step, finalStep());
  const panes = [[ride, ending(ride) + (ride.kind ? `: ${ride.kind}` : "")]];
  if (repaired) panes.push([repaired, `with ${repaired.repair}: ${ending(repaired)}`]);
  const figures = panes.map(([each]) => html("figure", { class: each.repair ? "repaired" : "" }));
  byId("maps").replaceChildren(...figures);
  panes.forEach(([each, caption], i) => drawMap(figures[i], state.view, each, Math.min(step, lastStep(each)), caption));
  drawMoves(byId("moves"), read, step, parting);
  drawPosition(byId("position"), read, step);
  drawCompass(byId("compass"), read, step);

  Object.assign(byId("step"), { max: finalStep(), value: step });
  byId("depth").textContent = `move ${step} of ${finalStep()}`;
  byId("play").textContent = state.timer ? "Pause" : "Play";
  byId("compare").disabled = !ride.repaired;
  byId("compare").setAttribute("aria-pressed", Boolean(repaired));
  byId("whole-city").setAttribute("aria-pressed", state.wholeCity);
  byId("link").href = `#ride=${state.ride + 1}&step=${step}`;
}

function fitView() {
  const ride = current();
  const nodes = [...ride.node, ...(repairShown()?.node ?? []), ride.goal, decodedAt(ride, lastStep(ride))];
  state.view = viewAround(state.wholeCity ? [...DATA.metres.keys()] : nodes);
}

function drawList() {
  const rows = matching().map((index) => {
    const ride = DATA.rides[index];
    const button = html(
      "button",
      { "aria-current": index === state.ride },
      html("i", { class: "dot", "data-outcome": ride.outcome }),
      html("span", {}, ride.kind ?? ride.outcome),
      html("span", { class: "quiet" }, `${ride.test} ${index + 1}`),
    );
    button.onclick = () => choose(index);
    return html("li", {}, button);
  });
  const [list, scrolled] = [byId("rides"), byId("rides").scrollTop];
  list.replaceChildren(...rows);
  byId("count").textContent = rows.length ? `${rows.length} of ${DATA.rides.length} rides` : "No ride matches these filters";
  const row = list.querySelector('[aria-current="true"]');
  const top = row && row.offsetTop - list.offsetTop;
  list.scrollTop = row ? clamp(scrolled, top + row.offsetHeight - list.clientHeight, top) : 0;
}

// A ride opens at its last step, where a failure is.
function choose(index, step = lastStep(DATA.rides[index])) {
  Object.assign(state, { ride: index, step });
  pause();
  fitView();
  drawList();
  draw();
}

function goTo(step) {
  state.step = step;
  draw();
}

function pause() {
  clearInterval(state.timer);
  state.timer = null;
}

function togglePlay() {
  if (state.timer) {
    pause();
    return draw();
  }
  state.timer = setInterval(() => {
    if (state.step + 1 >= finalStep()) pause();
    goTo(state.step + 1);
  }, 280);
  goTo(state.step === finalStep() ? 0 : state.step);
}

function toggle(name) {
  state[name] = !state[name];
  fitView();
  draw();
}

function chooseNeighbour(offset) {
  const shown = matching();
  if (shown.length) choose(shown[clamp(shown.indexOf(state.ride) + offset, 0, shown.length - 1)]);
}

function openAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  const [ride, step] = ["ride", "step"].map((name) => parseInt(address.get(name), 10));
  choose(DATA.rides[ride - 1] ? ride - 1 : 0, Number.isNaN(step) ? undefined : step);
}

const KEYS = {
  ArrowLeft: () => goTo(state.step - 1),
  ArrowRight: () => goTo(state.step + 1),
  ArrowUp: () => chooseNeighbour(-1),
  ArrowDown: () => chooseNeighbour(1),
  Home: () => goTo(0),
  End: () => goTo(finalStep()),
  " ": togglePlay,
  r: () => toggle("compare"),
  c: () => toggle("wholeCity"),
};

addEventListener("keydown", (event) => {
  const action = KEYS[event.key] ?? KEYS[event.key.toLowerCase()];
  if (!action || event.target.matches("select") || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
addEventListener("resize", draw);
addEventListener("hashchange", openAddress);

const BUTTONS = {
  back: "ArrowLeft",
  forward: "ArrowRight",
  "previous-ride": "ArrowUp",
  "next-ride": "ArrowDown",
  play: " ",
  compare: "r",
  "whole-city": "c",
};
for (const [id, key] of Object.entries(BUTTONS)) byId(id).onclick = KEYS[key];
byId("step").oninput = (event) => goTo(Number(event.target.value));
byId("timeline").onpointerdown = byId("timeline").onpointermove = (event) => {
  if (event.buttons) goTo(stepUnder(byId("timeline"), finalStep(), event.clientX));
};
byId("maps").onwheel = (event) => {
  event.preventDefault();
  state.view.size = state.view.size.map((metres) => clamp(metres * Math.exp(event.deltaY / 500), 50, 1e7));
  draw();
};
byId("maps").onpointermove = (event) => {
  if (!event.buttons) return;
  const [scale, [east, north]] = [pixelsPerMetre(state.view, byId("maps").firstChild), state.view.centre];
  state.view.centre = [east - event.movementX / scale, north + event.movementY / scale];
  draw();
};
for (const filter of filters) {
  const values = [...new Set(DATA.rides.map((ride) => ride[filter.name]))].filter(Boolean);
  filter.append(new Option("all", ""), ...values.map((value) => new Option(value, value)));
  filter.onchange = () => (matching().length && !matching().includes(state.ride) ? choose(matching()[0]) : drawList());
}
openAddress();
