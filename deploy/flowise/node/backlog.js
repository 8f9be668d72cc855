// Usage that did not reach the server. It is sent again in the background, and once more before exit.
// The TypeScript client and the Flowise node each ship this file, and a test keeps the two the same.

/** @typedef {Record<string, any>} Report The fields of POST /api/guard. */
/**
 * @typedef {object} Courier
 * @property {(report: Report, idempotencyKey: string, inBackground: boolean) => Promise<boolean>} send
 *   Resolves to whether the report is done with.
 * @property {(message: string) => void} log
 */

const { randomUUID } = require('node:crypto')
const { setTimeout: sleep } = require('node:timers/promises')

const MOST_REPORTS = 10_000
const MOST_POOLS = 10_000
const LOSSES_LISTED = 20
const PAUSE_MS = 1000

/** @type {Map<string, Backlog>} Only those that hold something, by their server's address and key. */
const backlogs = new Map()

/** The server charges a response id once, whichever request or store brings it. */
const newResponseId = () => `runguard-${randomUUID()}`

class Backlog {
  #server
  #courier
  /** @type {Map<string, Report>} By the idempotency key of their first attempt. */
  #reports = new Map()
  /** @type {Map<string, { count: number, totals: number[] }>} Reports that differ only in their numbers. */
  #pools = new Map()
  /** @type {NodeJS.Timeout | undefined} Set while the background pauses. */
  #timer
  #hadLastTry = false

  /**
   * @param {string} server
   * @param {Courier} courier
   */
  constructor(server, courier) {
    this.#server = server
    this.#courier = courier
    this.#pause()
  }

  /**
   * Only the usage and its owner are kept, so that a stale call is not judged again.
   * @param {string} idempotencyKey
   * @param {Report} request
   */
  add(idempotencyKey, { app_id, session_id, run_id, customer_id, flow, usage }) {
    const report = { app_id, session_id, run_id, customer_id, flow, usage }
    if (this.#reports.size < MOST_REPORTS) this.#reports.set(idempotencyKey, report)
    else this.#fold(report)
    this.#hadLastTry = false
  }

  async wake() {
    if (!this.#timer) return
    clearTimeout(this.#timer)
    this.#timer = undefined
    await this.#sendAll(true)
    if (this.#hasAny()) this.#pause()
    else close(this.#server)
  }

  /** Goes on for as long as the server takes reports, as it does in bursts under a rate limit. */
  async flush() {
    while ((await this.#sendAll(false)) && this.#hasAny()) await sleep(PAUSE_MS)
    return !this.#hasAny()
  }

  tryOnceMore() {
    if (!this.#hadLastTry) this.flush()
    this.#hadLastTry = true
  }

  giveUp() {
    if (!this.#hasAny()) return
    const count = [...this.#pools.values()].reduce((sum, pool) => sum + pool.count, this.#reports.size)
    const first = JSON.stringify([...this.#reports.values()].slice(0, LOSSES_LISTED))
    this.#courier.log(
      `Usage reports that never reached RunGuard, and are lost: ${count}. The first: ${first}`,
    )
  }

  #hasAny() {
    return this.#reports.size + this.#pools.size > 0
  }

  #pause() {
    this.#timer = setTimeout(() => this.wake(), PAUSE_MS).unref()
  }

  /**
   * Until one fails. Resolves to how many were sent.
   * @param {boolean} inBackground
   */
  async #sendAll(inBackground) {
    let sent = 0
    for (; this.#hasAny(); sent++) {
      if (!this.#reports.size) this.#reports.set(randomUUID(), this.#takeShare())
      const [[key, report]] = this.#reports
      // To the back, so that one which keeps failing holds up no other.
      this.#reports.delete(key)
      this.#reports.set(key, report)
      if (!(await this.#courier.send(report, key, inBackground).catch(() => false))) break
      this.#reports.delete(key)
    }
    return sent
  }

  /** @param {Report} report */
  #fold(report) {
    const usage = { ...report.usage, response_id: undefined }
    if (Number(usage.cost_usd) > 0) usage.cost_usd = Number(usage.cost_usd)
    /** @type {number[]} */
    const numbers = []
    const zeroed = mapNumbers(usage, (number) => {
      numbers.push(number)
      return 0
    })
    const shape = JSON.stringify({ ...report, usage: zeroed })
    const pool = this.#pools.get(shape)
    if (pool) {
      pool.count++
      pool.totals = pool.totals.map((total, index) => rounded(total + numbers[index]))
    } else if (this.#pools.size < MOST_POOLS) {
      this.#pools.set(shape, { count: 1, totals: numbers })
    } else {
      this.#courier.log(`A usage report is lost, since too many wait for RunGuard: ${JSON.stringify(report)}`)
    }
  }

  /** A pool goes in equal shares. As one report, it could be priced as a single very long prompt. */
  #takeShare() {
    const [[shape, pool]] = this.#pools
    const report = JSON.parse(shape)
    let index = 0
    const usage = mapNumbers(report.usage, () => {
      const total = pool.totals[index]
      const share = Number.isInteger(total) ? Math.floor(total / pool.count) : rounded(total / pool.count)
      pool.totals[index++] = rounded(total - share)
      return share
    })
    if (!--pool.count) this.#pools.delete(shape)
    return { ...report, usage: { ...usage, response_id: newResponseId() } }
  }
}

/**
 * To the server's smallest amount, to which it would round a float's error up.
 * @param {number} number
 */
const rounded = (number) => Number(number.toFixed(12))

/**
 * @param {object} value
 * @param {(number: number) => number} change
 */
const mapNumbers = (value, change) =>
  JSON.parse(JSON.stringify(value, (_, item) => (typeof item === 'number' ? change(item) : item)))

/** @param {string} server */
const backlogOf = (server) => backlogs.get(server)

/**
 * @param {string} server
 * @param {Courier} courier
 */
function openBacklog(server, courier) {
  if (!backlogs.size) process.on('beforeExit', beforeExit).on('exit', atExit)
  const backlog = backlogs.get(server) ?? new Backlog(server, courier)
  backlogs.set(server, backlog)
  return backlog
}

/** @param {string} server */
function close(server) {
  backlogs.delete(server)
  if (!backlogs.size) process.off('beforeExit', beforeExit).off('exit', atExit)
}

function beforeExit() {
  for (const backlog of backlogs.values()) backlog.tryOnceMore()
}

function atExit() {
  for (const backlog of backlogs.values()) backlog.giveUp()
}

module.exports = { backlogOf, newResponseId, openBacklog }
