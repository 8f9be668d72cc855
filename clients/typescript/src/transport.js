// Sends the requests of all the runs of one RunGuard, and decides what happens without an answer.
/** @import { Decision, Settings } from '../types/index.js' */

const { randomUUID } = require('node:crypto')
const { backlogOf, newResponseId, openBacklog } = require('./backlog.js')
const { ConfigurationError, Unavailable } = require('./errors.js')
const { refusalsOf } = require('./refusals.js')
const { NoAnswer, Rejected, requestDecision } = require('./request.js')
const { currentTraceparent } = require('./traceparent.js')
const { encode, readDecision } = require('./wire.js')

const DEFAULT_URL = 'http://127.0.0.1:8000'
const LONGEST_TIMER_MS = 2 ** 31 - 1
const FAILURES_BEFORE_RESTING = 3
const REST_MS = 5000
const PATIENT_MS = 5000 // nobody waits for the background, so it outlasts a server that is only slow
const MS_BETWEEN_WARNINGS = 60_000
const LOGGED_MESSAGES_KEPT = 100

class Transport {
  #server
  #serverName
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
    this.#serverName = `${url} ${key}`
    this.#common = { guardTypes, overrides }
    this.#failOpen = failOpen
    this.#logger = logger ?? console
    this.#clock = clock ?? (() => performance.now())
  }

  /**
   * @param {Record<string, any>} fields
   * @returns {Promise<Decision>}
   */
  async ask(fields) {
    const { sessionId, runId, customerId, flow, callCount } = fields
    const usage = withResponseId(fields.usage)
    const request = JSON.parse(encode({ sessionId, runId, customerId, flow, callCount, usage }))
    const refusals = refusalsOf(this.#serverName)
    const countWhenAsked = refusals.count
    const idempotencyKey = randomUUID()
    let decision
    let isSettled = false
    try {
      // A run that would be refused asks even during a rest, since it may have been resumed.
      if (this.#clock() < this.#restsUntil && !refusals.find(request)) return this.#unanswered()
      const body = encode({ ...this.#common, ...fields, usage })
      const server = { ...this.#server, traceparent: currentTraceparent() }
      decision = await requestDecision(server, body, idempotencyKey)
      isSettled = !isUnchecked(decision)
    } catch (error) {
      isSettled = error instanceof Rejected
      return this.#failed(error, refusals.find(request))
    } finally {
      if (!isSettled && request.usage?.response_id) {
        openBacklog(this.#serverName, this.#courier).add(idempotencyKey, request)
      }
    }
    this.#failures = 0
    this.#restsUntil = -Infinity
    if (!isSettled) {
      const standing = refusals.find(request)
      if (standing) return standing
      this.#noteOutage(`RunGuard at ${this.#server.url} cannot reach its state store.`, 'not fully guarded')
      return decision
    }
    refusals.learn(request, decision, countWhenAsked)
    backlogOf(this.#serverName)?.wake()
    if (!decision.degraded && this.#owesAllClear) {
      this.log(`RunGuard answers again. Requests affected: ${this.#affected}.`)
      this.#owesAllClear = false
      this.#affected = 0
    }
    return decision
  }

  async flush() {
    return (await backlogOf(this.#serverName)?.flush()) ?? true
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

  /** @type {import('./backlog.js').Courier} */
  #courier = {
    log: (message) => this.log(message),
    send: async (report, idempotencyKey, inBackground) => {
      const deadlineMs = Math.max(this.#server.deadlineMs, inBackground ? PATIENT_MS : 0)
      const server = { ...this.#server, deadlineMs }
      const body = JSON.stringify(report)
      try {
        const decision = await requestDecision(server, body, idempotencyKey, !inBackground)
        // It may have spent a budget. It lifts nothing, since it lacks the client's overrides.
        refusalsOf(this.#serverName).learn(report, decision, 0)
        return !isUnchecked(decision)
      } catch (error) {
        if (!(error instanceof Rejected)) return false
        // A conflict says that the first attempt did arrive.
        if (error.code !== 'idempotency_conflict') {
          this.log(`A usage report is lost. ${error.message} The report: ${body}`)
        }
        return true
      }
    },
  }

  /**
   * @param {unknown} error
   * @param {Decision | undefined} standing
   */
  #failed(error, standing) {
    if (standing && (error instanceof NoAnswer || error instanceof Unavailable)) {
      return { ...standing, unreachable: true }
    }
    if (!(error instanceof NoAnswer)) throw error
    this.#problem = error.message
    // A server that hangs must not add the whole deadline to every step.
    if (++this.#failures >= FAILURES_BEFORE_RESTING && this.#failOpen) {
      this.#restsUntil = this.#clock() + REST_MS
    }
    return this.#unanswered()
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

/**
 * The server let the request pass without its store, and recorded nothing.
 * @param {Decision} decision
 */
const isUnchecked = ({ allowed, degraded, local }) => allowed && degraded && !local

/** @param {any} usage */
function withResponseId(usage) {
  if (typeof usage !== 'object' || Object.values(usage ?? {}).every((value) => value == null)) return usage
  const { responseId, response_id, ...rest } = usage
  const stated = [rest.raw?.id, rest.raw?.responseId].find((id) => typeof id === 'string')
  return { ...rest, responseId: responseId || response_id || stated || newResponseId() }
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
