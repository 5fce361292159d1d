// Facts about a ride. Each of its lists is indexed by the moves made.

const END = 8;
const UNREACHABLE = 32767;
const lastStep = (ride) => ride.node.length - 1;
const isLegal = (node, move) => move === END || Boolean((DATA.legal[node] >> move) & 1);
const decodedAt = (ride, step) => (ride.slip[step] ? ride.wrong[step] : ride.node[step]);
const angleAt = (ride, step) => (ride.cosine[step] === null ? null : (Math.acos(ride.cosine[step]) * 180) / Math.PI);

// Whether the move out of this step was not the taxi's own.
const isForced = (ride, step) => step < ride.given || (ride.test === "detour" && ride.next_token[step] !== ride.top[step]);

// Degrees clockwise from north, or null at the goal.
function trueBearing(ride, step) {
  const [here, goal] = [DATA.metres[ride.node[step]], DATA.metres[ride.goal]];
  return ride.node[step] === ride.goal ? null : (Math.atan2(goal[0] - here[0], goal[1] - here[1]) * 180) / Math.PI;
}

function ending(ride) {
  const moves = `${lastStep(ride)} move${lastStep(ride) === 1 ? "" : "s"}`;
  const words = { illegal: "off the graph", capped: "out of moves" };
  return `${words[ride.outcome] ?? ride.outcome} after ${moves}`;
}
