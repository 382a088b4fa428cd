// Asking for a cause makes a node start a process, so an open page asks seldom.

/**
 * Gives a function that says whether it is time to ask again.
 * @param {number} ms
 * @returns {(state: string) => boolean} `state` is what the answer depends on.
 */
export function onChangeOrEvery(ms) {
  let [last, askedAt] = ["", -Infinity];
  return (state) => {
    if (state === last && Date.now() - askedAt < ms) return false;
    [last, askedAt] = [state, Date.now()];
    return true;
  };
}
