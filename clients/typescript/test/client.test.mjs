import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { test } from 'node:test'
import { inspect, promisify } from 'node:util'
import { ConfigurationError, RunGuard, RunGuardError, Tripped, Unavailable } from 'runguard-client'
import { failure, setUp } from './support.mjs'

const SEARCH = { toolName: 'search', toolArgs: { query: 'refund policy' } }
const down = (times) => Array(times).fill([502, 'Bad Gateway'])

test('a refusal is a Tripped with the decision, and the third halts the run alone', async (t) => {
  const { guard } = await setUp(t)
  const run = guard.run({ sessionId: 's' })
  await run.check(SEARCH)
  await run.check(SEARCH)
  const trips = []
  while (trips.length < 3) trips.push(await failure(run.check(SEARCH)))
  const [trip] = trips
  assert(trip instanceof Tripped && trip instanceof RunGuardError)
  assert.equal(trip.decision.reason, 'spiral')
  assert.match(trip.message, /search/)
  assert(trip.userMessage && !trip.userMessage.includes('search') && trip.decision.eventId)
  assert.deepEqual(
    trips.map(({ decision }) => decision.halt),
    [false, false, true],
  )
  await assert.rejects(run.check(), Tripped)
  assert((await guard.run({ sessionId: 's' }).check()).allowed)
})

test("the caller's current span is passed on", async (t) => {
  const { guard, requests } = await setUp(t)
  const api = Symbol.for('opentelemetry.js.api.1')
  t.after(() => delete globalThis[api])
  for (const traceId of [undefined, 'a'.repeat(32), '0'.repeat(32)]) {
    const span = { spanContext: () => ({ traceId, spanId: 'b'.repeat(16), traceFlags: 1 }) }
    const getValue = (key) => (key === Symbol.for('OpenTelemetry Context Key SPAN') ? span : undefined)
    if (traceId) globalThis[api] = { context: { active: () => ({ getValue }) } }
    await guard.run({ sessionId: 's' }).check()
  }
  assert.deepEqual(
    requests.map(({ traceparent }) => traceparent),
    [undefined, `00-${'a'.repeat(32)}-${'b'.repeat(16)}-01`, undefined],
  )
})

test('usage replaces a hold, and warnings are handed out once', async (t) => {
  const { guard, log } = await setUp(t, { budget: { max_usd: 1 } })
  const run = guard.run({ customerId: 'acme' })
  const { holdId, budget } = await run.check({ reserveUsd: '0.5' })
  assert.equal(budget.heldUsd, '0.5')
  const after = await run.report({ usage: { costUsd: 0.9, holdId } })
  assert.deepEqual([after.budget.heldUsd, after.budget.spentUsd], ['0', '0.9'])
  assert.equal(run.popWarnings().length, 1)
  assert.deepEqual(run.popWarnings(), [])
  assert.deepEqual(log, [])
  assert.equal((await failure(run.report({ usage: { costUsd: 1 } }))).decision.reason, 'budget')
})

test('the server knows every field, and a misspelt one is logged once', async (t) => {
  const { client, log, requests } = await setUp(t)
  const run = client({ guardTypes: ['spiral'], overrides: { budget: { max_usd: 5 } } }).run()
  const { budget } = await run.check({
    toolCalls: [{ toolName: 'read', toolArgsHash: 'ab12', callId: 'c' }],
    usage: { model: 'claude-sonnet-4-5', inputTokens: 9, cacheWriteTokens: 4, cacheWrite1hTokens: 2 },
    context: { messages: [{ role: 'user', content: 'Hello' }] },
    flow: 'support',
  })
  await run.check({ worker: 'myWorker', delegationData: { total: 1, perWorker: { myWorker: 1 } } })
  assert.deepEqual([log, budget.maxUsd], [[], '5'])
  assert.equal(requests[0].body.usage.cache_write_1h_tokens, 2)
  assert.deepEqual(requests[1].body.delegation_data.per_worker, { myWorker: 1 })
  await run.check({ toolNmae: 'x' })
  await run.check({ toolNmae: 'x' })
  assert.equal(log.length, 1)
  assert.deepEqual(run.popWarnings(), [])
})

test('a retry repeats its key, so the server counts once', async (t) => {
  const { guard, faults, requests } = await setUp(t)
  faults.push('lose the answer', [429, ''])
  assert.equal((await guard.run().report({ usage: { costUsd: 1 } })).budget.spentUsd, '1')
  assert.equal(requests.length, 3)
  assert.equal(new Set(requests.map(({ id }) => id)).size, 1)
})

for (const fault of ['stall', 'stall in the body']) {
  test(`the deadline ends a request: ${fault}`, async (t) => {
    const { client, faults } = await setUp(t)
    faults.push([500, ''], fault)
    const decision = await client({ deadlineMs: 200 }).run().check()
    assert(decision.allowed && decision.degraded && decision.unreachable)
    assert.match(decision.message, /no answer within 200 ms/)
  })
}

test('an outage is logged once, pauses the asking, and its end is logged', async (t) => {
  const { client, faults, requests, log } = await setUp(t)
  let now = 0
  const run = client({ clock: () => now }).run()
  faults.push(...down(12))
  for (let step = 0; step < 10; step++) assert((await run.check()).degraded)
  assert.deepEqual([requests.length, log.length], [9, 1])
  assert.match(log[0], /UNGUARDED/)
  now += 60_000
  await run.check()
  assert.deepEqual([requests.length, log.length], [12, 2])
  now += 5000
  assert(!(await run.check()).degraded)
  assert.match(log[2], /answers again.*11/)
})

test('failing closed throws, and never pauses', async (t) => {
  const { guard, faults } = await setUp(t)
  faults.push(...down(12), [200, { allowed: true, degraded: true }])
  for (let step = 0; step < 5; step++) await assert.rejects(guard.run().check(), Unavailable)
  assert((await guard.run().check()).allowed)
})

test('a policy that denies during an outage does not fail open', async (t) => {
  const { client, faults, requests } = await setUp(t)
  faults.push([503, { allowed: false, code: 'store_unavailable', detail: 'The store is down.' }])
  await assert.rejects(client().run().check(), Unavailable)
  assert.equal(requests.length, 1)
})

test('a degraded answer from the server is a real one', async (t) => {
  const { client, guard, faults, sent } = await setUp(t)
  for (const each of [client(), guard]) {
    faults.push([409, { allowed: false, degraded: true, reason: 'spiral', message: 'No.' }])
    await assert.rejects(each.run().check(), Tripped)
  }
  faults.push([200, { allowed: true, degraded: true }])
  await client()
    .run()
    .tool(() => 'found', { name: 'search' })()
  assert.equal(sent('results')[0].output, 'found')
})

test('a wrong key, a redirect or another server never fails open, and no error shows the key', async (t) => {
  const { client, faults, requests, key, log } = await setUp(t)
  faults.push([307, ''], [200, '<html>'], [404, { code: 'not_found', detail: 'No.' }])
  faults.push([400, { code: 'echo', detail: `You sent ${key}` }])
  const errors = []
  while (faults.length) errors.push(await failure(client().run().check()))
  errors.push(
    await failure(
      client({ key: `${key}x` })
        .run()
        .check(),
    ),
  )
  errors.push(await failure(client().run().check({ reserveUsd: 'much' })))
  assert(errors.every((error) => error instanceof ConfigurationError))
  assert.match(errors.at(-1).message, /reserve_usd/)
  assert.deepEqual(
    requests.map(({ path }) => path),
    Array(6).fill('/api/guard'),
  )
  assert(!inspect([errors, log, client(), client().run()], { depth: 9, showHidden: true }).includes(key))
})

test('a base URL keeps its prefix', async (t) => {
  const { client, url, requests } = await setUp(t)
  for (const path of ['/guard', '/guard/', '/guard/v1', '/guard/api/guard']) {
    await client({ url: url + path })
      .run()
      .check()
    assert.equal(requests.pop().path, '/guard/api/guard')
  }
})

test('a bad setting is named, without its value', () => {
  const urls = ['localhost:8000', 'http://me:secret@localhost', 'http://localhost?secret', 'secret']
  const wrong = [
    ...urls.map((url) => ({ url })),
    { key: 'a\nsecret' },
    { deadlineMs: 0 },
    { deadlineMs: Infinity },
  ]
  for (const settings of wrong) {
    const message = new RegExp(`^${Object.keys(settings)[0]}: (?!.*secret)`)
    assert.throws(() => new RunGuard({ key: 'rg_k', ...settings }), { name: 'ConfigurationError', message })
  }
  assert.throws(() => new RunGuard({ key: 'rg_k' }).run('chat-42'), /sessionId/)
})

test('nothing keeps a process alive after an answer or a deadline', async (t) => {
  const [silent, { url, key }] = [await setUp(t), await setUp(t)]
  silent.faults.push('stall')
  const program = `
    import { RunGuard } from 'runguard-client'
    const ask = (settings) => new RunGuard(settings).run().check()
    for (const settings of [{ url: '${silent.url}', deadlineMs: 200 }, { deadlineMs: 3_600_000 }]) {
      console.log((await ask(settings)).unreachable === true)
    }`
  const env = { ...process.env, RUNGUARD_URL: url, RUNGUARD_KEY: key }
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '-e', program], {
    env,
    timeout: 60_000,
  })
  assert.equal(stdout, 'true\nfalse\n')
})
