'use strict'
// Asks RunGuard within a deadline. Every failure is logged and lets the agent carry on, unless it is known
// to be halted or stopped. A mistake in the set-up fails the builder's test chat.

const { randomUUID } = require('node:crypto')
const { setTimeout: sleep } = require('node:timers/promises')
const { secureAxiosRequest } = require('../../../src/httpSecurity')
const { backlogOf, newResponseId, openBacklog } = require('./backlog')
const { DENY_LIST_FIX, DENY_LIST_FIX_MARKDOWN } = require('./denyList')
const { refusalsOf } = require('./refusals')

const RETRY_AFTER_MS = 50
// A RunGuard that has hung would otherwise cost the agent a whole deadline at every step.
const TIMEOUTS_BEFORE_REST = 2
const REST_MS = 10_000
const PATIENT_MS = 5000 // nobody waits for the background, so it outlasts a server that is only slow

// A wrong address fails just as an outage does. Only one that has answered before is known to be right.
const urlsThatAnswered = new Set()

class SetupMistake extends Error {
    constructor(why) {
        super(`RunGuard is not set up correctly. ${why}\n\nOnly this test chat fails: other chats carry on.`)
    }
}

const isDenied = (error) => /denied by policy/.test(error.message)
const isRedirect = (error) => /Too many redirects/.test(error.message)
const isTransient = (status) => status === 429 || status >= 500
const isDecision = (status, data) =>
    (status === 200 && data?.allowed === true) || (status === 409 && data?.allowed === false)
// A degraded answer may still be a real one, made from the server's own memory.
const isUnchecked = ({ allowed, degraded, local, checks }) =>
    allowed && degraded && !local && Object.values(checks ?? {}).every((status) => status === 'skipped')
const isChecked = ({ status, data }) => isDecision(status, data) && !isUnchecked(data)
/** RunGuard itself has answered with an error, so the same request would fail again. */
const isRejection = ({ status, data }) =>
    Boolean(data?.code) && !isTransient(status) && status !== 404 && data.code !== 'incomplete_body'

class Expired extends Error {}

async function within(ms, work, inBackground = false) {
    const deadline = new AbortController()
    const timer = setTimeout(() => deadline.abort(), ms)
    if (inBackground) timer.unref()
    // The signal alone would not end a slow name lookup.
    const expired = new Promise((_, reject) => deadline.signal.addEventListener('abort', reject))
    try {
        return await Promise.race([work(deadline.signal), expired])
    } catch (error) {
        throw deadline.signal.aborted ? new Expired() : error
    } finally {
        clearTimeout(timer)
    }
}

/** Returns `ask(step)`, which resolves to RunGuard's decision, or to null when there is none. */
function createClient({ url, key, deadlineMs, common, log, inTestChat }) {
    let timeouts = 0
    let restUntil = 0
    let { overrides } = common
    // Flowise builds the node afresh for each turn, so what must outlast a turn is kept under this name.
    const server = `${url} ${key}`

    async function post(body, idempotencyKey, signal) {
        const headers = { 'X-RunGuard-Key': key, 'Idempotency-Key': idempotencyKey, 'User-Agent': 'runguard-flowise' }
        // Flowise's own client applies the operator's deny list. No redirects: they would carry the key.
        const send = () => secureAxiosRequest({ method: 'POST', url, headers, data: body, signal }, 0)
        try {
            const response = await send()
            if (!isTransient(response.status)) return response
        } catch (error) {
            if (isDenied(error)) throw error
        }
        await sleep(RETRY_AFTER_MS, undefined, { signal })
        return send()
    }

    /** A mistake in an override must not cost the agent its whole guard. */
    async function decide(request, idempotencyKey, signal) {
        const body = { ...request, overrides }
        const response = await post(body, idempotencyKey, signal)
        if (!body.overrides || response.status !== 422 || !/^overrides\b/.test(response.data?.detail))
            return response
        const why = `The node's overrides are ignored, and the app's policy applies. ${response.data.detail}`
        failTestChat(why)
        log('error', why)
        overrides = undefined
        return post({ ...body, overrides }, idempotencyKey, signal)
    }

    const withoutKey = (text) => text.replaceAll(key, '[key]')

    function failTestChat(why) {
        if (inTestChat) throw new SetupMistake(withoutKey(why))
    }

    function unguarded(level, why) {
        log(level, withoutKey(`NOT GUARDED, the agent carries on. ${why}`))
        return null
    }

    /** For a fault that will not pass by itself. */
    function misconfigured(why) {
        failTestChat(`This agent is NOT GUARDED. ${why}`)
        return unguarded('error', why)
    }

    function unreachable(why) {
        if (!urlsThatAnswered.has(url)) {
            failTestChat(
                `This agent is NOT GUARDED. ${why} It has not answered at this address since Flowise ` +
                    'started. Start it, or correct the RunGuard URL. ' +
                    'In a container, 127.0.0.1 is the container itself.'
            )
        }
        return unguarded('warn', why)
    }

    function decisionOf({ status, data }) {
        if (isDecision(status, data) || data?.code) urlsThatAnswered.add(url)
        if (isDecision(status, data)) {
            if (isUnchecked(data)) unguarded('warn', 'RunGuard cannot reach its state store.')
            return data
        }
        // Sent only when the policy says `on_store_failure: deny`.
        if (data?.code === 'store_unavailable') return { ...data, reason: data.code }
        const why = `RunGuard answered ${status}: ${data?.detail ?? 'no decision.'}`
        if (isTransient(status)) return unguarded('warn', why)
        const isWrongAddress = !data?.code || status === 404 || status === 405
        return misconfigured(isWrongAddress ? `${why} Check the RunGuard URL.` : why)
    }

    function failed(error) {
        if (error instanceof SetupMistake) throw error
        if (isDenied(error)) {
            const fix = inTestChat ? DENY_LIST_FIX_MARKDOWN : DENY_LIST_FIX
            return misconfigured(`Flowise's deny list blocks the RunGuard URL. ${fix}`)
        }
        if (isRedirect(error)) {
            return misconfigured('The RunGuard URL redirects. Give the address that it leads to.')
        }
        if (!(error instanceof Expired)) {
            return unreachable(`RunGuard cannot be reached: ${error.message || error.code}.`)
        }
        const rest = ++timeouts >= TIMEOUTS_BEFORE_REST
        if (rest) restUntil = Date.now() + REST_MS
        const next = rest ? ` Asking again in ${REST_MS / 1000} s.` : ''
        return unreachable(`RunGuard did not answer within ${deadlineMs} ms.${next}`)
    }

    const courier = {
        log: (text) => log('error', withoutKey(text)),
        async send(report, idempotencyKey, inBackground) {
            const ms = Math.max(deadlineMs, inBackground ? PATIENT_MS : 0)
            const response = await within(ms, (signal) => post(report, idempotencyKey, signal), inBackground)
            // It may have spent a budget. It lifts nothing, since it lacks the node's overrides.
            if (isChecked(response)) refusalsOf(server).learn(report, response.data, 0)
            // A conflict says that the first attempt did arrive.
            if (isRejection(response) && response.data.code !== 'idempotency_conflict') {
                courier.log(`A usage report is lost. ${response.data.detail} The report: ${JSON.stringify(report)}`)
            }
            return isChecked(response) || isRejection(response)
        }
    }

    return async function ask(step) {
        const usage = step.usage && { ...step.usage, response_id: step.usage.response_id || newResponseId() }
        const request = { ...common, ...step, usage }
        const refusals = refusalsOf(server)
        const countWhenAsked = refusals.count
        const idempotencyKey = randomUUID()
        let response
        try {
            // A run that would be refused asks even during a rest, since it may have been resumed.
            if (Date.now() < restUntil && !refusals.find(request)) return null
            response = await within(deadlineMs, (signal) => decide(request, idempotencyKey, signal))
        } catch (error) {
            return refusals.find(request) ?? failed(error)
        } finally {
            // Also after a rejection, which may be of another field than the usage.
            if (usage && !(response && isChecked(response))) openBacklog(server, courier).add(idempotencyKey, request)
        }
        timeouts = restUntil = 0
        if (!isChecked(response)) return refusals.find(request) ?? decisionOf(response)
        refusals.learn(request, response.data, countWhenAsked)
        backlogOf(server)?.wake()
        return decisionOf(response)
    }
}

module.exports = { SetupMistake, createClient }
