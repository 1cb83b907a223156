// Calling `covey dashboard`, and the shapes of what it answers.

/**
 * @typedef {object} Job
 * @property {"SatJob" | "GridJob"} kind
 * @property {string} namespace
 * @property {string} name
 * @property {string} uid
 * @property {Record<string, string>} labels
 * @property {string} phase
 * @property {string} reason
 * @property {string} message
 * @property {string | null} result
 * @property {boolean} suspended
 * @property {boolean} hasEnded
 * @property {boolean} hasProof
 * @property {number} failed
 * @property {number} peers
 * @property {string} progress A percentage, or tasks as DONE/ALL.
 * @property {string} searchSpace
 * @property {Record<string, number> | null} statistics
 * @property {string} unit
 * @property {[time: number, rate: number][]} rates
 */

/**
 * @typedef {object} Peer
 * @property {string} name
 * @property {Record<string, string>} labels
 * @property {string} state
 * @property {string} reason
 * @property {string} message
 * @property {number} threads
 * @property {number} busy
 * @property {string} segment
 * @property {string} version
 */

/**
 * @typedef {object} FailedTask
 * @property {string} step
 * @property {number} task
 * @property {string} peer
 * @property {string[]} values Its place in the sweep, each as NAME=VALUE.
 * @property {number} attempts
 * @property {string} verdict
 * @property {number | null} exitCode
 * @property {string} remark
 * @property {string[]} tail
 */

/**
 * @typedef {object} Plan
 * @property {string} name
 * @property {string[]} peers
 * @property {boolean} hasMachines Whether any of those peers can start a virtual machine.
 * @property {boolean} minimal
 * @property {string[]} rules
 * @property {Placement[]} placements
 */

/**
 * @typedef {object} Grid
 * @property {string} namespace
 * @property {{ cause: string, seconds: number | null } | null} outage
 * @property {string[]} forbidden The kinds that the user may not list, such as "peers".
 * @property {Job[]} jobs
 * @property {number} unlistedJobs
 * @property {Peer[]} peers
 * @property {Group[]} groups
 * @property {Plan[]} plans
 */

/** @typedef {{ steps: string[], failed: FailedTask[], unlisted: number, hasFiles: boolean }} Tasks */
/** @typedef {{ reason: string, message: string, running: number, peers: number }} ModuleState */
/** @typedef {{ namespace: string, name: string, location: number[], state: ModuleState | null }} Placement */
/** @typedef {{ name: string, topology: string, trouble: { reason: string, message: string } | null }} Group */
/** @typedef {[first: number, second: number, relayed: boolean]} Link */
/** @typedef {{ peers: string[], links: Link[], traffic: Record<string, number> }} Survey */

const POLL_TIMEOUT_MS = 10_000;

/** Moves the key out of the address, where it would be seen and bookmarked, to where every tab finds it. */
export function takeKey() {
  if (location.hash.startsWith("#key=")) {
    localStorage.setItem("key", location.hash.slice("#key=".length));
    history.replaceState(null, "", "#jobs");
  }
}

/**
 * @param {string} path
 * @param {Record<string, string>} [query]
 * @param {RequestInit} [options]
 * @returns {Promise<Response>}
 */
export async function call(path, query = {}, options = {}) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("key")}`, "Content-Type": "application/json" };
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { ...options, headers }).catch(() => {
    throw new Error("`covey dashboard` does not answer. If it has ended, start it again and open its new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** @type {(path: string, query?: Record<string, string>) => Promise<unknown>} */
export const poll = async (path, query = {}) =>
  (await call(path, query, { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) })).json();

/** @type {(path: string, uid: string, file: string) => Promise<void>} */
export async function download(path, uid, file) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await call(path, { uid })).blob());
  link.download = file;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
