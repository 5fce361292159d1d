// The panels about one step. Probabilities come in thousandths.

const percent = (thousandths) => (thousandths ? (thousandths / 10).toFixed(1) : thousandths === null ? "–" : "·");
const signed = (thousandths) => (thousandths ? `${thousandths > 0 ? "+" : "−"}${percent(Math.abs(thousandths))}` : "·");
const facts = (rows) =>
  rows.flatMap(([name, value, alarm]) => [html("dt", {}, name), html("dd", { class: alarm ? "alarm" : "" }, value)]);

// `repaired` is given at the step where the two rides part.
function drawMoves(box, ride, step, repaired) {
  const columns = { [ride.repair ? "repair" : "model"]: ride.model, ...(repaired && { repair: repaired.model }), ideal: ride.ideal };
  const rows = DATA.about.actions.map((action, move) => {
    const taken = ride.next_token[step] === move;
    const bars = Object.entries(columns).map(([name, chances]) =>
      html("td", { class: name }, html("span", { style: `--share: ${chances[step][move] / 10}%` }, percent(chances[step][move]))),
    );
    return html(
      "tr",
      { class: `${taken ? "taken" : ""} ${isLegal(ride.node[step], move) ? "" : "no-street"}` },
      html("th", { scope: "row" }, action, taken ? " ◂" : ""),
      bars,
      html("td", {}, signed(ride.model[step][move] - ride.no_compass[step][move])),
    );
  });
  const head = ["%", ...Object.keys(columns), "compass"].map((name) => html("th", { scope: "col" }, name));
  box.replaceChildren(html("table", {}, html("thead", {}, html("tr", {}, head)), html("tbody", {}, rows)));
}

function drawPosition(list, ride, step) {
  const [name, threshold] = [(node) => (step ? DATA.ids[node] : "–"), DATA.about.give_up_threshold];
  const givingUp = threshold !== null && step > 0 && ride.give_up[step] >= threshold;
  list.replaceChildren(
    ...facts([
      ["true intersection", DATA.ids[ride.node[step]]],
      ["decoded", name(decodedAt(ride, step)), ride.slip[step]],
      ["strongest wrong", name(ride.wrong[step])],
      ["write: true, wrong", `${fixed(ride.write[step])}, ${fixed(ride.wrong_score[step])}`, ride.slip[step]],
      ["angle between them", step ? `${fixed(angleAt(ride, step), 0)}°` : "–"],
      ["legal moves shared", step ? `${fixed(100 * ride.shared_moves[step], 0)}%` : "–"],
      ["noise", fixed(ride.noise[step])],
      ...(threshold === null ? [] : [[`give-up (from ${fixed(threshold)})`, fixed(ride.give_up[step]), givingUp]]),
      ["illegal probability", String(ride.p_illegal[step]), ride.p_illegal[step] > 0.01],
      ["route surprise (nats)", fixed(ride.surprise[step])],
      ["KL from ideal (nats)", fixed(ride.kl[step])],
    ]),
  );
}

function drawCompass(box, ride, step) {
  const [centre, truth, decoded] = [[46, 46], trueBearing(ride, step), ride.bearing[step]];
  const needle = (degrees, style) =>
    degrees !== null && svg("path", { d: polyline([centre, pointAt(centre, degrees, 33)]), style });
  const degrees = (value) => (value === null ? "at the goal" : `${Math.round(value + 360) % 360}°`);
  const dial = svg(
    "svg",
    { width: 92, height: 86, role: "img", "aria-label": "The true and the decoded bearing" },
    svg("circle", { class: "rule", cx: 46, cy: 46, r: 34 }),
    svg("text", { x: 46, y: 9, "text-anchor": "middle" }, "N"),
    needle(truth, "stroke: var(--ink); stroke-width: 1.5; stroke-dasharray: 3 3"),
    needle(decoded, "stroke: var(--route); stroke-width: 3"),
  );
  const distance = ride.distance[step] === UNREACHABLE ? "out of reach" : String(ride.distance[step]);
  const rows = [["decoded ━", degrees(decoded)], ["true ┅", degrees(truth)], ["moves to the goal", distance]];
  box.replaceChildren(dial, html("dl", {}, facts(rows)));
}
