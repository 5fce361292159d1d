// The panels about one step. Chances come in thousandths.

const percent = (thousandths) => (thousandths ? (thousandths / 10).toFixed(1) : thousandths === null ? "–" : "·");
const signed = (thousandths) => (thousandths ? `${thousandths > 0 ? "+" : "−"}${percent(Math.abs(thousandths))}` : "·");
const facts = (rows) =>
  rows.filter(Boolean).flatMap(([name, words, value, alarm]) => [
    html("dt", {}, name),
    html("dd", { class: alarm ? "alarm" : "" }, value),
    ...(words ? [html("dd", { class: "quiet" }, words)] : []),
  ]);

// `repaired` is given at the step where the two rides part.
function drawMoves(box, ride, step, repaired) {
  const columns = { [ride.repair ? "repair" : "model"]: ride.model, ...(repaired && { repair: repaired.model }), ideal: ride.ideal };
  const [next, own] = [ride.next_token[step], ride.top[step]].map((token) => Math.min(token, NO_MOVE));
  const forced = forcedSteps(ride).includes(step);
  const how = forced ? "forced" : step < ride.given ? "given" : "taken";
  const rows = [...DATA.about.actions, "no move"].map((action, token) => {
    const legal = isLegal(ride.node[step], token);
    const remark = token === next ? ` ◂ ${how}` : forced && token === own ? " its choice" : "";
    const bars = Object.entries(columns).map(([name, chances]) =>
      html("td", { class: name }, html("span", { style: `--share: ${chances[step][token] / 10}%` }, percent(chances[step][token]))),
    );
    return html(
      "tr",
      { class: `${token === next ? "taken" : ""} ${legal ? "" : "no-street"}` },
      html("th", { scope: "row" }, legal ? action : html("s", {}, action), remark),
      bars,
      HAS_COMPASS && html("td", {}, signed(ride.model[step][token] - ride.no_compass[step][token])),
    );
  });
  const head = ["", ...Object.keys(columns), ...(HAS_COMPASS ? ["compass"] : [])].map((name) => html("th", { scope: "col" }, name));
  box.replaceChildren(html("table", {}, html("thead", {}, html("tr", {}, head)), html("tbody", {}, rows)));
}

function drawPosition(list, ride, step) {
  const [threshold, slip] = [DATA.about.give_up_threshold, ride.slip[step]];
  const moved = (text) => (step ? text : "–"); // the goal token holds no position
  list.replaceChildren(
    ...facts([
      ["True intersection", null, DATA.ids[ride.node[step]]],
      ["Believed intersection", null, moved(DATA.ids[decodedAt(ride, step)]), slip],
      ["Strongest wrong one", null, moved(DATA.ids[ride.wrong[step]])],
      ["Write; strongest wrong", null, moved(`${fixed(ride.write[step])}; ${fixed(ride.wrong_score[step])}`), slip],
      ["Noise; angle", null, moved(`${fixed(ride.noise[step])}; ${fixed(angleAt(ride, step), 0)}°`)],
      ["Illegal probability", null, `${+(100 * ride.p_illegal[step]).toPrecision(2)}%`, ride.p_illegal[step] > 0.01],
      ["Shared moves", "How many of the wrong one's moves are legal here.", moved(`${fixed(100 * ride.shared_moves[step], 0)}%`)],
      threshold !== null && [
        "Give-up score",
        `From ${fixed(threshold, 1)}, its state is like those with the goal out of reach.`,
        fixed(ride.give_up[step], 1),
        step > 0 && ride.give_up[step] >= threshold,
      ],
      ["Route surprise", "How unlikely its moves so far were: mean −log p.", fixed(ride.surprise[step])],
      ["Gap to the ideal", "KL divergence of the next move, in nats.", fixed(ride.kl[step])],
    ]),
  );
}

function drawCompass(box, ride, step) {
  const distance = ["Moves to the goal", null, ride.distance[step] === UNREACHABLE ? "out of reach" : String(ride.distance[step])];
  if (!HAS_COMPASS) return box.replaceChildren(html("dl", { style: "grid-column: 1 / -1" }, facts([distance])));
  const [centre, truth, decoded] = [[40, 46], bearing(ride.node[step], ride.goal), ride.bearing[step]];
  const needle = (degrees, style) =>
    degrees !== null && svg("path", { d: polyline([centre, pointAt(centre, degrees, 31)]), style });
  const degrees = (value) => (value === null ? "at the goal" : `${Math.round(value + 360) % 360}°`);
  const dial = svg(
    "svg",
    { width: 80, height: 80, role: "img", "aria-label": "The true and the believed bearing" },
    svg("circle", { class: "rule", cx: centre[0], cy: centre[1], r: 32 }),
    svg("text", { x: centre[0], y: 10, "text-anchor": "middle" }, "N"),
    needle(truth, "stroke: var(--ink); stroke-width: 1.5; stroke-dasharray: 3 3"),
    needle(decoded, "stroke: var(--route); stroke-width: 3"),
  );
  const rows = [["Believed ━", null, degrees(decoded)], ["True ┅", null, degrees(truth)], distance];
  box.replaceChildren(dial, html("dl", {}, facts(rows)));
}
