// Keys, buttons and the pointer.

// Each action has a button with this id, or keys, or both.
const ACTIONS = [
  { id: "back", keys: ["ArrowLeft"], run: () => goTo(state.step - 1) },
  { id: "forward", keys: ["ArrowRight"], run: () => goTo(state.step + 1) },
  { id: "previous-ride", keys: ["ArrowUp"], run: () => chooseNeighbour(-1) },
  { id: "next-ride", keys: ["ArrowDown"], run: () => chooseNeighbour(1) },
  { keys: ["Home"], run: () => goTo(0) },
  { keys: ["End"], run: () => goTo(finalStep()) },
  { id: "failure", keys: ["f", "F"], run: goToFailure },
  { id: "play", keys: [" "], run: () => play(!state.timer) },
  { id: "compare", keys: ["r", "R"], run: toggleRepair },
  { id: "fit", keys: ["z", "Z"], run: () => look(viewOfRide()) },
  { id: "whole-city", keys: ["c", "C"], run: () => look(CITY) },
  { id: "zoom-in", keys: ["+", "="], run: () => look(zoomed(state.view, 1 / 1.6, DATA.metres[inPanels().node[state.step]])) },
  { id: "zoom-out", keys: ["-"], run: () => look(zoomed(state.view, 1.6)) },
  { id: "theme", keys: [], run: () => setDark(byId("theme").ariaPressed !== "true") },
  { id: "link", keys: [], run: copyLink },
];

// A menu keeps all keys but ← and →, which mean nothing in a list that runs downwards. A button keeps Space,
// unless it is the ride that is open already.
function belongsToFocus({ target, key }) {
  if (target.matches("select")) return !["ArrowLeft", "ArrowRight"].includes(key);
  return byId("guide").matches(":popover-open") || (key === " " && target.matches('button:not([aria-current="true"])'));
}

addEventListener("keydown", (event) => {
  const action = ACTIONS.find(({ keys }) => keys.includes(event.key));
  if (!action || belongsToFocus(event) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action.run();
});
for (const { id, run } of ACTIONS.filter(({ id }) => id)) {
  byId(id).onclick = (event) => {
    event.preventDefault();
    run();
  };
}

// The address follows once a gesture has ended, since browsers allow only a few changes a second.
for (const type of ["keyup", "click", "change", "pointerup"]) addEventListener(type, () => writeAddress(state.ride, state.step));
addEventListener("hashchange", openAddress);

byId("filters").onchange = applyFilters;
byId("rides").onclick = ({ target }) => target.closest("button") && choose(Number(target.closest("button").dataset.ride));
byId("step").oninput = ({ target }) => goTo(Number(target.value));

// Both keep the pointer while it is down, as what lies under it is drawn anew.
for (const id of ["timeline", "maps"]) byId(id).addEventListener("pointerdown", (event) => byId(id).setPointerCapture(event.pointerId));
byId("timeline").onpointerdown = byId("timeline").onpointermove = ({ pointerId, clientX }) => {
  if (byId("timeline").hasPointerCapture(pointerId)) goTo(stepUnder(byId("timeline"), finalStep(), clientX));
};
byId("maps").onpointermove = ({ pointerId, movementX, movementY }) => {
  if (!byId("maps").hasPointerCapture(pointerId)) return;
  const [{ scale }, [east, north]] = [projection(state.view, firstCanvas()), state.view.centre];
  look(centredOn(state.view, [east - movementX / scale, north + movementY / scale]));
};
byId("maps").onwheel = (event) => {
  const canvas = event.target.closest(".canvas");
  if (!canvas) return;
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect();
  const about = projection(state.view, canvas).metresAt([event.clientX - left, event.clientY - top]);
  look(zoomed(state.view, Math.exp(event.deltaY / 500), about));
};

const darkSystem = matchMedia("(prefers-color-scheme: dark)");
darkSystem.onchange = () => setDark(darkSystem.matches);
setDark(darkSystem.matches);
openAddress();
new ResizeObserver(drawMaps).observe(byId("maps"));
addEventListener("resize", () => {
  drawStep();
  markInList(state.ride);
});
