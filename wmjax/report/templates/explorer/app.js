// The page's state, how it is drawn, and what can change it.

const state = { ride: 0, step: 0, compare: true, view: CITY, timer: null };
const current = () => DATA.rides[state.ride];
const repairShown = () => (state.compare ? current().repaired : undefined);
const finalStep = () => lastStep(repairShown() ?? current());
const inPanels = () => (state.step > lastStep(current()) ? repairShown() : current());
const firstCanvas = () => byId("maps").querySelector(".canvas");
const notify = (text = "") => (byId("notice").textContent = text);

// What stays the same from step to step.
function drawRide() {
  const [ride, repaired] = [current(), repairShown()];
  const pane = (name, caption) =>
    html("figure", { class: name }, html("figcaption", { title: caption }, caption), html("div", { class: "canvas" }));
  byId("title").textContent = `Ride ${state.ride + 1}: ${DATA.ids[ride.node[0]]} → ${DATA.ids[ride.goal]}`;
  byId("maps").replaceChildren(pane("", `As driven: ${ending(ride)}`), ...(repaired ? [pane("repaired", `Repaired: ${ending(repaired)}`)] : []));
  drawStory(byId("story"), ride, repaired);
  drawKey(byId("key"), ride, repaired);
  byId("failure").disabled = failureStep(ride) === null;
  filled(byId("compare"), { "aria-pressed": Boolean(repaired) }).disabled = !ride.repaired;
}

function drawMaps() {
  [...byId("maps").children].forEach((figure, place) => {
    const ride = place ? repairShown() : current();
    figure.classList.toggle("showing", ride === inPanels());
    drawMap(figure.lastChild, state.view, ride, Math.min(state.step, lastStep(ride)), figure.firstChild.textContent);
  });
}

function drawStep() {
  const [ride, repaired, shown, step] = [current(), repairShown(), inPanels(), state.step];
  byId("showing").textContent = `${shown.repair ? "The repaired ride" : "The ride as driven"}, after ${counted(step, "move")}`;
  byId("showing").className = shown.repair ? "repaired" : "";
  drawMoves(byId("moves"), shown, step, step === lastStep(ride) ? repaired : undefined);
  drawPosition(byId("position"), shown, step);
  drawCompass(byId("compass"), shown, step);
  drawTimeline(byId("timeline"), ride, repaired, step, finalStep());
  Object.assign(byId("step"), { max: finalStep(), value: step });
  byId("depth").textContent = `move ${step} of ${finalStep()}`;
  byId("link").href = addressOf(state.ride, step);
}

function look(view) {
  state.view = view;
  drawMaps();
}

function goTo(step) {
  state.step = clamp(step, 0, finalStep());
  notify();
  drawStep();
  look(following(state.view, firstCanvas(), inPanels().node[state.step]));
}

function viewOfRide() {
  const ride = current();
  return viewAround([...(repairShown() ?? ride).node, ...(ride.second?.node ?? []), ride.goal, decodedAt(ride, lastStep(ride))]);
}

// A ride opens where it went wrong, or else at its end.
function choose(index, step = failureStep(DATA.rides[index]) ?? lastStep(DATA.rides[index])) {
  state.ride = index;
  state.view = viewOfRide();
  play(false);
  markInList(index);
  drawRide();
  goTo(step);
}

function chooseNeighbour(offset) {
  const shown = matching();
  if (shown.length) choose(shown[clamp(shown.indexOf(state.ride) + offset, 0, shown.length - 1)]);
}

function applyFilters() {
  const shown = matching();
  drawList();
  if (shown.length && !shown.includes(state.ride)) choose(shown[0]);
  else markInList(state.ride);
}

function toggleRepair() {
  if (!current().repaired) return;
  state.compare = !state.compare;
  drawRide();
  goTo(state.step);
}

function goToFailure() {
  play(false);
  goTo(failureStep(current()) ?? state.step);
}

function play(wanted) {
  clearInterval(state.timer);
  state.timer = null;
  byId("play").textContent = wanted ? "Pause" : "Play";
  if (!wanted) return;
  goTo(state.step === finalStep() ? 0 : state.step);
  state.timer = setInterval(() => {
    goTo(state.step + 1);
    writeAddress(state.ride, state.step);
    if (state.step === finalStep()) play(false);
  }, 280);
}

function openAddress() {
  const { index, step, problem } = readAddress();
  state.compare ||= step > lastStep(DATA.rides[index]);
  if (!matching().includes(index)) for (const filter of FILTERS) filter.value = "";
  drawList();
  choose(index, step);
  notify(problem);
}

async function copyLink() {
  writeAddress(state.ride, state.step);
  try {
    await navigator.clipboard.writeText(location.href);
    notify(`The link to ride ${state.ride + 1}, move ${state.step} is copied.`);
  } catch {
    notify("The browser would not let the page copy the link. It is in the address bar.");
  }
}

function setDark(dark) {
  document.documentElement.style.colorScheme = dark ? "dark" : "light";
  byId("theme").setAttribute("aria-pressed", dark);
}
