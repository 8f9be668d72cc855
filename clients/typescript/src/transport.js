// Sends the requests of all the runs of one RunGuard, and decides what happens without an answer.
/** @import { Decision, Settings } from '../types/index.js' */

const { ConfigurationError, Unavailable } = require('./errors.js')
const { NoAnswer, requestDecision } = require('./request.js')
const { encode, readDecision } = require('./wire.js')

const DEFAULT_URL = 'http://127.0.0.1:8000'
const LONGEST_TIMER_MS = 2 ** 31 - 1
const FAILURES_BEFORE_RESTING = 3
const REST_MS = 5000
const MS_BETWEEN_WARNINGS = 60_000
const LOGGED_MESSAGES_KEPT = 100

class Transport {
  #server
  #common
  #failOpen
  #logger
  #clock
  #logged = new Set()
  #problem = ''
  #failures = 0
  #restsUntil = -Infinity
  #affected = 0
  #warnedAt = -Infinity
  #owesAllClear = false

  /** @param {Settings} settings */
  constructor({ url, key, deadlineMs = 1000, failOpen = true, guardTypes, overrides, logger, clock }) {
    url = checkedUrl(url || process.env.RUNGUARD_URL || DEFAULT_URL)
    key = String(key || process.env.RUNGUARD_KEY || '').trim()
    if (!/^[ -~]+$/.test(key)) {
      throw new ConfigurationError(
        'key: pass a guard key, or set RUNGUARD_KEY. `runguard keys create --app ID` makes one.',
      )
    }
    if (!(typeof deadlineMs === 'number' && deadlineMs > 0 && deadlineMs <= LONGEST_TIMER_MS)) {
      throw new ConfigurationError('deadlineMs: it must be a number of milliseconds above 0.')
    }
    this.#server = { url, key, deadlineMs }
    this.#common = { guardTypes, overrides }
    this.#failOpen = failOpen
    this.#logger = logger ?? console
    this.#clock = clock ?? (() => performance.now())
  }

  /**
   * @param {object} fields
   * @returns {Promise<Decision>}
   */
  async ask(fields) {
    if (this.#clock() < this.#restsUntil) return this.#unanswered()
    let decision
    try {
      decision = await requestDecision(this.#server, encode({ ...this.#common, ...fields }))
    } catch (error) {
      if (!(error instanceof NoAnswer)) throw error
      this.#problem = error.message
      // A server that hangs must not add the whole deadline to every step.
      if (++this.#failures >= FAILURES_BEFORE_RESTING && this.#failOpen) {
        this.#restsUntil = this.#clock() + REST_MS
      }
      return this.#unanswered()
    }
    this.#failures = 0
    if (decision.degraded && decision.allowed && !decision.local) {
      this.#noteOutage(`RunGuard at ${this.#server.url} cannot reach its state store.`, 'not fully guarded')
    } else if (!decision.degraded && this.#owesAllClear) {
      this.log(`RunGuard answers again. Requests affected: ${this.#affected}.`)
      this.#owesAllClear = false
      this.#affected = 0
    }
    return decision
  }

  /** @param {string} message */
  log(message) {
    this.#logger.warn(message)
  }

  /** @param {string} message */
  logOnce(message) {
    if (this.#logged.has(message) || this.#logged.size >= LOGGED_MESSAGES_KEPT) return
    this.#logged.add(message)
    this.log(message)
  }

  #unanswered() {
    const message = `RunGuard at ${this.#server.url} is unavailable (${this.#problem}).`
    this.#noteOutage(message, 'UNGUARDED')
    return readDecision({ allowed: true, unreachable: true, degraded: true, message })
  }

  /**
   * @param {string} message
   * @param {string} state
   */
  #noteOutage(message, state) {
    if (!this.#failOpen) throw new Unavailable(message)
    this.#affected++
    if (this.#clock() - this.#warnedAt < MS_BETWEEN_WARNINGS) return
    this.#warnedAt = this.#clock()
    this.#owesAllClear = true
    this.log(`${message} The agent carries on ${state}. Requests affected: ${this.#affected}.`)
  }
}

/** @param {string} given */
function checkedUrl(given) {
  const url = URL.canParse(given) ? new URL(given) : undefined
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search || url.hash) {
    throw new ConfigurationError(
      'url: it must be like http://127.0.0.1:8000, with no password or query. Pass it, or set RUNGUARD_URL.',
    )
  }
  // The proxy's base URL is easily pasted here, and requests below it would be relayed to a model provider.
  return url.origin + url.pathname.replace(/(\/v1)?(\/api\/guard)?\/*$/, '')
}

module.exports = { Transport }
