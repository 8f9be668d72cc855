// The halts, spent budgets and stops that the server has told of, which still stand while it is away.
// The TypeScript client and the Flowise node each ship this file, and a test keeps the two the same.

/** @typedef {Record<string, any>} Request The fields of POST /api/guard. */
/** @typedef {Record<string, any>} Answer A decision, of which `halt`, `reason` and `evidence` are read. */

const MOST_KEPT = 10_000
const MOST_SERVERS = 256
const HOUR_MS = 3_600_000
const DAY_MS = 24 * HOUR_MS
const WITH_PERIOD = /^(account|app|key|customer)_/
const SESSION_IDLE_MS = 2 * HOUR_MS // after which the server forgets a session, with its halts and its spend

class Refusals {
  /** Of all that were ever learnt, which orders them among the requests. */
  count = 0
  /** @type {Map<string, { decision: any, number: number, until: number }>} */
  #known = new Map()

  /** @param {Request} request */
  find(request) {
    for (const key of keysThatRefuse(request)) {
      const refusal = this.#known.get(key)
      if (!refusal || Date.now() >= refusal.until) continue
      this.#keep(key, refusal.decision, refusal.number)
      return refusal.decision
    }
  }

  /**
   * An answer lifts only what was known when it was asked for, since parallel answers overtake each other.
   * @param {Request} request
   * @param {Answer} decision
   * @param {number} countWhenAsked
   */
  learn(request, decision, countWhenAsked) {
    const told = keysTold(request, decision)
    for (const key of this.#known.size ? keysThatRefuse(request) : []) {
      // The server looks at the app's stop, then at the session's, and then at the rest.
      if (told.includes(key) || (decision.halt && !key.startsWith('stopped'))) break
      if ((this.#known.get(key)?.number ?? Infinity) <= countWhenAsked) this.#known.delete(key)
    }
    for (const key of told) {
      this.#keep(key, { ...decision, degraded: true, local: false, warnings: [], budget: {} }, ++this.count)
    }
  }

  /**
   * @param {string} key
   * @param {Answer} decision
   * @param {number} number
   */
  #keep(key, decision, number) {
    setNewest(this.#known, key, { decision, number, until: endOf(key, decision) }, MOST_KEPT)
  }
}

/** @type {Map<string, Refusals>} */
const byServer = new Map()

/**
 * Shared, since many programs make a client for each task.
 * @param {string} server its address and the key
 */
function refusalsOf(server) {
  const refusals = byServer.get(server) ?? new Refusals()
  setNewest(byServer, server, refusals, MOST_SERVERS)
  return refusals
}

/**
 * As on the server, a stop refuses everything, a spent budget also usage, and a halt only actions.
 * @param {Request} request
 */
function keysThatRefuse(request) {
  const isAction = request.call_count !== undefined || request.tool_calls !== undefined
  const keys = ['stopped app', `stopped session ${request.session_id}`]
  if (isAction || request.usage) {
    keys.push('spent app', customerKey(request), `spent session ${request.session_id}`)
  }
  return isAction ? [...keys, runKey(request)] : keys
}

/**
 * @param {Request} request
 * @param {Answer} decision
 */
function keysTold(request, { halt, reason, evidence }) {
  if (!halt) return []
  if (reason === 'stopped') {
    return [evidence?.scope === 'app' ? 'stopped app' : `stopped session ${request.session_id}`]
  }
  const keys = [runKey(request)]
  const limit = reason === 'budget' ? String(evidence?.limit) : ''
  if (limit === 'max_usd' || limit === 'max_tokens') keys.push(`spent session ${request.session_id}`)
  else if (limit.startsWith('customer_')) keys.push(customerKey(request))
  else if (WITH_PERIOD.test(limit)) keys.push('spent app')
  return keys
}

/** @param {Request} request */
const runKey = ({ session_id, run_id }) => `halted run ${JSON.stringify([`${session_id}`, `${run_id}`])}`

/**
 * A request that names no customer has its session's.
 * @param {Request} request
 */
const customerKey = ({ customer_id, session_id }) =>
  customer_id ? `spent customer ${customer_id}` : `spent its customer ${session_id}`

/**
 * @param {string} key
 * @param {Answer} decision
 */
function endOf(key, { reason, evidence }) {
  if (key.startsWith('stopped')) return Infinity
  const idleAt = /^(halted run|spent session)/.test(key) ? Date.now() + SESSION_IDLE_MS : Infinity
  const limit = reason === 'budget' ? String(evidence?.limit) : ''
  if (!WITH_PERIOD.test(limit)) return idleAt
  // A week and a month also end at midnight UTC, so no limit is kept past its period.
  const period = limit.includes('hourly') ? HOUR_MS : DAY_MS
  return Math.min(idleAt, (Math.floor(Date.now() / period) + 1) * period)
}

/**
 * @template Value
 * @param {Map<string, Value>} map
 * @param {string} key
 * @param {Value} value
 * @param {number} most
 */
function setNewest(map, key, value, most) {
  map.delete(key)
  map.set(key, value)
  if (map.size <= most) return
  const [oldest] = map.keys()
  map.delete(oldest)
}

module.exports = { refusalsOf }
