import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { Tripped } from 'runguard-client'
import { failure, setUp } from './support.mjs'

const FAULTS = {
  502: [502, ''],
  429: [429, { code: 'rate_limited', detail: 'Slow down.' }],
  unchecked: [200, { allowed: true, degraded: true }],
}
const usage = { costUsd: 1 }

/** Returns the function that ends the outage. */
function goAway(faults, fault = FAULTS[502]) {
  faults.push(...Array(10_000).fill(fault))
  return () => faults.splice(0)
}

const refusal = (run, question) =>
  run.check(question).then(
    () => null,
    (error) => error.decision.reason,
  )

for (const [name, fault] of Object.entries(FAULTS)) {
  test(`${name}: a halt stands for its run alone, until a resume`, async (t) => {
    const { client, guard: closed, faults, operate } = await setUp(t)
    const guard = client({ clock: () => 0 }) // so a rest never ends by itself
    const ids = { sessionId: 's', runId: 'r' }
    for (let n = 0; n < 5; n++) await refusal(guard.run(ids), { toolName: 'search', toolArgs: 'refund' })
    await guard.run(ids).report({ usage }) // which says nothing of the halt
    const comeBack = goAway(faults, fault)
    for (let n = 0; n < 4; n++) assert.equal(await refusal(guard.run({ sessionId: 's' })), null)
    const trip = await failure(closed.run(ids).tool(assert.fail, { name: 'search' })())
    assert(trip instanceof Tripped && trip.decision.halt && trip.decision.degraded && trip.userMessage)
    comeBack()
    await operate('sessions/s/resume')
    assert.equal((await guard.run(ids).check()).degraded, false)
    goAway(faults)
    assert.equal(await refusal(guard.run(ids)), null)
  })

  test(`${name}: usage arrives by itself, without its calls`, async (t) => {
    const { client, faults, requests, spent } = await setUp(t, { budget: { max_usd: 50 } })
    const run = client().run({ sessionId: 's', runId: 'r', customerId: 'ann' })
    await run.report({ usage })
    const comeBack = goAway(faults, fault)
    for (let n = 0; n < 20; n++) await run.check({ toolName: 'search', toolArgs: 'refund', usage })
    comeBack()
    requests.length = 0
    while (new Set(requests.map(({ id }) => id)).size < 20) await sleep(10)
    for (const { body } of requests) {
      assert.deepEqual({ ...body, usage }, { session_id: 's', run_id: 'r', customer_id: 'ann', usage })
    }
    assert(await client().flush())
    assert.equal(await spent('s'), 21)
  })
}

for (const [limit, refused] of Object.entries({ max_usd: 1, customer_daily_usd: 2, app_daily_usd: 3 })) {
  test(`a spent ${limit} stands for all that it covers, and not for ever`, async (t) => {
    const { client, faults } = await setUp(t, { budget: { [limit]: 1 } })
    const guard = client()
    await failure(guard.run({ sessionId: 's', customerId: 'ann' }).report({ usage }))
    goAway(faults)
    const runs = Object.entries({ s: 'ann', t: 'ann', u: 'bo' }).map(([sessionId, customerId]) =>
      guard.run({ sessionId, customerId }),
    )
    const refusals = () => Promise.all(runs.map((run) => refusal(run)))
    assert.deepEqual(await refusals(), Array(3).fill(null).fill('budget', 0, refused))
    const tomorrow = Date.now() + 86_400_000
    t.mock.method(Date, 'now', () => tomorrow)
    assert.deepEqual(await refusals(), [null, null, null])
  })
}

for (const scope of ['session', 'app']) {
  test(`a stopped ${scope} stays so until a resume`, async (t) => {
    const { appId, client, faults, operate } = await setUp(t)
    const target = scope === 'app' ? `apps/${appId}` : 'sessions/s'
    const both = () => Promise.all(['s', 'other'].map((sessionId) => refusal(client().run({ sessionId }))))
    await operate(`${target}/stop`)
    assert.equal(await refusal(client().run({ sessionId: 's' })), 'stopped')
    const comeBack = goAway(faults)
    assert.deepEqual(await both(), ['stopped', scope === 'app' ? 'stopped' : null])
    comeBack()
    await operate(`${target}/resume`)
    await client().run({ sessionId: 's' }).check()
    goAway(faults)
    assert.deepEqual(await both(), [null, null])
  })
}

test('usage that did arrive counts once, and one that is rejected is logged', async (t) => {
  const { client, faults, log, spent } = await setUp(t)
  const guard = client()
  const run = guard.run({ sessionId: 's' })
  faults.push('lose the answer')
  const comeBack = goAway(faults)
  await run.check({ toolName: 'search', usage })
  await run.report({ usage: { costUsd: 'much' } })
  await run.report({ usage })
  assert.equal(await guard.flush(), false)
  comeBack()
  assert(await guard.flush())
  assert.equal(await spent('s'), 2)
  const losses = log.filter((line) => line.includes('is lost'))
  assert(losses.length && losses.every((line) => line.includes('much')))
})

test('past the bound, reports are folded, and only then dropped', async () => {
  const { openBacklog } = await import('../src/backlog.js')
  const [sent, log] = [[], []]
  const backlog = openBacklog('folding', { send: async (one) => sent.push(one), log: (one) => log.push(one) })
  const add = (session_id, usage) => backlog.add(crypto.randomUUID(), { session_id, usage })
  for (let n = 0; n < 10_000; n++) add('single', { cost_usd: 1 })
  for (const n of [1, 2, 7])
    add('s', { model: 'm', raw: { tokens: n }, cost_usd: `0.${n}`, response_id: `${n}` })
  for (let n = 0; n < 10_000; n++) add(`${n}`, { cost_usd: 1 })
  assert(await backlog.flush())
  const shares = sent.filter(({ session_id }) => session_id === 's').map(({ usage }) => usage)
  assert.deepEqual(
    shares.map(({ raw }) => raw.tokens),
    [3, 3, 4],
  )
  assert.equal(shares.reduce((sum, { cost_usd }) => sum + cost_usd, 0).toFixed(9), '1.000000000')
  assert.equal(new Set(shares.map(({ response_id }) => response_id)).size, 3)
  assert.deepEqual([sent.length, log.length], [20_002, 1])
  assert.match(log[0], /is lost.*"9999"/)
})

test('a process exits after a last try, and logs what is lost', async (t) => {
  const { url, key, faults, spent } = await setUp(t)
  const program = `new (require('runguard-client').RunGuard)({ deadlineMs: 60000 })
    .run({ sessionId: 's' }).report({ usage: { costUsd: 1 } })`
  const env = { ...process.env, RUNGUARD_URL: url, RUNGUARD_KEY: key }
  const play = () => promisify(execFile)(process.execPath, ['-e', program], { env })
  faults.push(...Array(3).fill(FAULTS[502]))
  assert.doesNotMatch((await play()).stderr, /lost/)
  assert.equal(await spent('s'), 1)
  goAway(faults)
  assert.match((await play()).stderr, /are lost: 1\./)
})
