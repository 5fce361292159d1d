// The address names the ride and the step. Each ride has an entry in the browser's history.

// With no address, the page opens on the user's own first ride, or else on a failure whose repair arrives.
const OPENING = Math.max(0, DATA.rides.findIndex((ride) => ride.test === "your pairs" || ride.repaired?.outcome === "arrived"));
const addressOf = (index, step) => `#ride=${index + 1}&step=${step}`;
const inAddress = (name) => new URLSearchParams(location.hash.slice(1)).get(name);
const wholeNumber = (text) => (/^\d+$/.test(text) ? Number(text) : NaN);

// The ride's index and the step, if it gives one; and what is wrong with it.
function readAddress() {
  const [ride, step] = [inAddress("ride") ?? OPENING + 1, inAddress("step")];
  const index = wholeNumber(ride) - 1;
  if (!DATA.rides[index]) return { index: 0, problem: `There is no ride “${ride}”: this page has rides 1 to ${DATA.rides.length}. This is ride 1.` };
  if (step === null) return { index };
  const last = lastStep(DATA.rides[index].repaired ?? DATA.rides[index]);
  if (wholeNumber(step) <= last) return { index, step: Number(step) };
  return { index, problem: `Ride ${ride} has no step “${step}”: its steps are 0 to ${last}.` };
}

function writeAddress(index, step) {
  const address = addressOf(index, step);
  if (address !== location.hash) history[index === readAddress().index ? "replaceState" : "pushState"](null, "", address);
}
