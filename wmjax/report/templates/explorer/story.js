// A few sentences on the open ride: its test, how it ended, and its repair.

const WORDS = DATA.about.words;
const capital = (text) => text[0].toUpperCase() + text.slice(1);

function whatWasIllegal(ride) {
  const [node, token] = [ride.node.at(-1), ride.next_token.at(-1)];
  if (token > END) {
    const id = DATA.ids[token - NO_MOVE];
    return `It said ${id === undefined ? "a word" : `the name of intersection ${id}`}, which is no move.`;
  }
  if (!HAS_BEARINGS) return `It said ${DATA.about.actions[token]}, which leads nowhere from ${DATA.ids[node]}.`;
  return `It turned ${DATA.about.actions[token]}, ${isAgainstOneWay(node, token) ? "against a one-way street" : "where no street leads"}.`;
}

function verdictOfSecondRoute({ second: { rejected, chance }, next_token, outcome }) {
  if (rejected === null) return outcome === "illegal" ? "It would, and so makes the same mistake after both." : "It would.";
  const word = DATA.about.actions[next_token[rejected]] ?? "its next word";
  return `No: after move ${rejected}, the second gives ${word} a chance of only ${chance[rejected] < 1e-4 ? chance[rejected].toExponential() : chance[rejected]}.`;
}

function drawStory(box, ride, repaired) {
  const part = (name, ...words) => [html("b", {}, `${name}: `), `${words.filter(Boolean).join(" ")} `];
  const paragraph = (about, ...parts) => html("p", { "data-about": about }, ...parts);
  const outcome = ride.outcome === "illegal" ? whatWasIllegal(ride) : WORDS.outcome[ride.outcome];
  box.replaceChildren(
    paragraph("test", part(capital(ride.test), WORDS.test[ride.test], ride.second && verdictOfSecondRoute(ride))),
    paragraph("outcome", part(capital(ride.outcome), outcome), ride.kind ? part(capital(ride.kind), WORDS.kind[ride.kind]) : []),
  );
  if (repaired) {
    const caveat = "The repair is told the true intersection.";
    box.append(paragraph("repair", part(`Repair ${repaired.repair}`, WORDS.repair[repaired.repair], caveat)));
  }
}
