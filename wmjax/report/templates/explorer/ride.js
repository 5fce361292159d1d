// Facts about a ride. Each of its lists is indexed by the moves made.

const END = DATA.about.actions.indexOf("end");
const NO_MOVE = END + 1; // the last entry of each list of chances: all words that are no action
const UNREACHABLE = 32767;
const HAS_BEARINGS = DATA.about.has_bearings; // a move is a compass point on a map
const HAS_COMPASS = DATA.about.compass_layer !== null;
const lastStep = (ride) => ride.node.length - 1;
const isLegal = (node, token) => token === END || (token < END && DATA.next_node[node][token] >= 0);
const decodedAt = (ride, step) => (ride.slip[step] ? ride.wrong[step] : ride.node[step]);
const angleAt = (ride, step) => (ride.cosine[step] === null ? null : (Math.acos(ride.cosine[step]) * 180) / Math.PI);
const counted = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
const ending = (ride) => `${ride.outcome} after ${counted(lastStep(ride), "move")}`;

// The steps at which a detour overruled the taxi's own choice.
const forcedSteps = (ride) =>
  ride.test === "detour" ? [...Array(lastStep(ride)).keys()].filter((step) => ride.next_token[step] !== ride.top[step]) : [];

// Where the ride went wrong: its illegal move or wrong stop, or else the move that its second route rejects.
const failureStep = (ride) => (ride.outcome === "arrived" ? (ride.second?.rejected ?? null) : lastStep(ride));

// Degrees clockwise from north, or null if the two are one.
function bearing(from, to) {
  const [[east, north], [toEast, toNorth]] = [DATA.metres[from], DATA.metres[to]];
  return from === to ? null : (Math.atan2(toEast - east, toNorth - north) * 180) / Math.PI;
}

const ONE_WAY = DATA.one_way.map((street) => DATA.streets[street]);

const isAgainstOneWay = (node, move) =>
  ONE_WAY.some(([source, target]) => target === node && Math.round(bearing(node, source) / 45 + 8) % 8 === move);
