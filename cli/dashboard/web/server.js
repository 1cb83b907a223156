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

/** @typedef {{ namespace: string, name: string, location: number[] }} Placement */
/** @typedef {{ name: string, peers: number, minimal: boolean, placements: Placement[] }} Plan */
/** @typedef {{ name: string, topology: string }} Group */
/** @typedef {{ namespace: string, notes: string[], jobs: Job[], peers: Peer[], groups: Group[], plans: Plan[] }} Grid */
/** @typedef {[first: number, second: number, relayed: boolean]} Link */
/** @typedef {{ peers: string[], links: Link[], traffic: Record<string, number> }} Survey */

/** Moves the key out of the address, where it would be seen and bookmarked. */
export function takeKey() {
  if (location.hash.startsWith("#key=")) {
    sessionStorage.setItem("key", location.hash.slice("#key=".length));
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
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("key")}` };
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { ...options, headers }).catch(() => {
    throw new Error("`covey dashboard` does not answer. Start it again, and open its new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}
