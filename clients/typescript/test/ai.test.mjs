import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { generateText, isStepCount, Output, streamText, ToolLoopAgent, tool } from 'ai'
import { Tripped, Unavailable } from 'runguard-client'
import { guarded } from 'runguard-client/ai'
import { z } from 'zod'
import { STEP_USD, scriptedModel, streamWords } from './scripted-model.mjs'
import { fresh, setUp } from './support.mjs'

const SEARCH = ['search', { query: 'refund policy' }]
const loop = () => scriptedModel(() => [SEARCH])
const pages = (count) => scriptedModel((step) => (step < count ? [['read', { page: step + 1 }]] : 'Done.'))
const assertSteps = (usd, steps) => assert.equal(usd.toFixed(9), (steps * STEP_USD).toFixed(9))

function newTools() {
  const ran = []
  const make = (inputSchema, answer) =>
    tool({ inputSchema, execute: async (input) => ran.push(input) && answer() })
  const search = make(z.object({ query: z.string() }), () => 'No results.')
  return { ran, tools: { search, read: make(z.object({ page: z.number() }), fresh) } }
}

async function drained(result) {
  let text = ''
  for await (const part of result.stream) {
    if (part.type === 'error') throw part.error
    if (part.type === 'text-delta') text += part.text
  }
  return { text, steps: await result.steps, responseMessages: await result.responseMessages }
}

const asAgent =
  (method) =>
  (options, { prompt, messages, abortSignal, ...settings }) =>
    guarded(new ToolLoopAgent(settings), options)[method]({ prompt, messages, abortSignal })
const WAYS = {
  generateText: (options, settings) => guarded(generateText, options)(settings),
  streamText: (options, settings) => drained(guarded(streamText, options)(settings)),
  'agent.generate': asAgent('generate'),
  'agent.stream': async (options, settings) => drained(await asAgent('stream')(options, settings)),
}

for (const [name, way] of Object.entries(WAYS)) {
  async function setUpCall(t, policy) {
    const app = await setUp(t, policy)
    const { ran, tools } = newTools()
    const halts = []
    const call = (settings, options) =>
      way(
        { guard: app.guard, sessionId: 's', onHalt: (decision) => halts.push(decision), ...options },
        { tools, prompt: 'Help.', stopWhen: isStepCount(60), onError() {}, ...settings },
      )
    return { ...app, ran, tools, halts, call }
  }

  describe(name, () => {
    test('a loop is refused with the reason, and then ended', async (t) => {
      const { call, ran, halts, spent, sent } = await setUpCall(t)
      const model = loop()
      const { text, steps } = await call({ model })
      assert.deepEqual([ran.length, model.calls().length, halts.length], [3, 6, 1])
      assert.match(model.calls()[4].prompt.at(-1).content[0].output.value, /search.*same/s)
      assert.equal(text, halts[0].userMessage)
      assert.equal(steps.at(-1).providerMetadata.runguard.reason, 'spiral')
      assert.equal(sent('results').length, 3)
      assertSteps(await spent('s'), 6)
    })

    test('a model that takes the hint finishes', async (t) => {
      const { call, halts } = await setUpCall(t)
      const model = scriptedModel(
        (step) => [[SEARCH], [SEARCH], [SEARCH], [SEARCH], [['read', { page: 1 }]], 'Done.'][step],
      )
      assert.deepEqual([(await call({ model })).text, halts], ['Done.', []])
    })

    test("40 healthy steps pass, and the spend is the model's usage", async (t) => {
      const { call, ran, spent, sent, log } = await setUpCall(t)
      assert.equal((await call({ model: pages(40) })).text, 'Done.')
      assert.deepEqual([ran.length, sent('results').length, log], [40, 40, []])
      assertSteps(await spent('s'), 41)
    })

    test('a spent budget stops the tools, and the next run pays for no model call', async (t) => {
      const { call, ran, halts } = await setUpCall(t, { budget: { max_usd: 2.5 * STEP_USD } })
      const model = pages(40)
      await call({ model, toolChoice: 'required' })
      assert.deepEqual([ran.length, model.calls().length], [2, 3])
      assert.equal((await call({ model })).text, halts[1].userMessage)
      await assert.rejects(call({ model, output: Output.object({ schema: z.object({}) }) }), Tripped)
      assert.equal(model.calls().length, 3)
    })

    test('parallel calls are one batch, and each has its result', async (t) => {
      const { call, ran, sent, requests } = await setUpCall(t)
      const reads = (step) => [1, 2, 3].map((page) => ['read', { page: 3 * step + page }])
      await call({ model: scriptedModel((step) => (step < 4 ? reads(step) : 'Done.')) })
      assert.deepEqual([ran.length, requests.filter(({ body }) => body.tool_calls).length], [12, 4])
      const ids = (field) =>
        sent(field)
          .map((item) => item.call_id)
          .sort()
      assert.deepEqual(ids('results'), ids('tool_calls'))
    })

    for (const bad of [
      ['read', { page: 'one' }],
      ['read', '{"page'],
      ['{{nothing}}', {}],
    ]) {
      test(`a loop of invalid calls is ended: ${JSON.stringify(bad)}`, async (t) => {
        const { call, halts, sent } = await setUpCall(t)
        const model = scriptedModel(() => [bad])
        await call({ model })
        assert(halts.length === 1 && model.calls().length <= 6)
        assert(sent('results').length && sent('results').every((result) => result.error))
      })
    }

    test("the user's stopWhen, prepareStep, toolApproval and callbacks still apply", async (t) => {
      const { call, ran, spent } = await setUpCall(t)
      const [seen, other] = [[], pages(40)]
      const callbacks = [
        'onLanguageModelCallEnd',
        'onToolExecutionStart',
        'onToolExecutionEnd',
        'onStepFinish',
      ]
      await call({
        model: loop(),
        stopWhen: isStepCount(2),
        prepareStep: () => ({ model: other }),
        toolApproval: { read: ({ page }) => (page === 2 ? 'denied' : 'approved') },
        ...Object.fromEntries(callbacks.map((callback) => [callback, () => void seen.push(callback)])),
      })
      assert.deepEqual(ran, [{ page: 1 }])
      assert.deepEqual(seen, [...callbacks, 'onLanguageModelCallEnd', 'onStepFinish'])
      assertSteps(await spent('s'), 2)
    })

    test('a call that a person approved is checked when it runs', async (t) => {
      const { call, ran, guard, sent } = await setUpCall(t)
      const settings = { model: pages(1), toolApproval: { read: 'user-approval' } }
      const { steps, responseMessages } = await call(settings)
      const { approvalId } = steps[0].content.find((part) => part.type === 'tool-approval-request')
      const approval = {
        role: 'tool',
        content: [{ type: 'tool-approval-response', approvalId, approved: true }],
      }
      const messages = [{ role: 'user', content: 'Help.' }, ...responseMessages, approval]
      const resume = () => call({ ...settings, prompt: undefined, messages })
      assert.equal((await resume()).text, 'Done.')
      await assert.rejects(guard.run({ sessionId: 's' }).report({ usage: { costUsd: 99 } }), Tripped)
      await resume()
      assert.deepEqual([ran.length, sent('results').length], [1, 1])
    })

    test('a tool may throw or stream', async (t) => {
      const { call, tools, sent } = await setUpCall(t)
      tools.search.execute = () => Promise.reject(Object.assign(new Error('Down'), { statusCode: 503 }))
      tools.read.execute = async function* () {
        yield* ['Loading', 'Page 1']
      }
      await call({ model: scriptedModel((step) => [[SEARCH], [['read', { page: 1 }]], 'Done.'][step]) })
      assert.deepEqual(
        sent('results').map((result) => result.status_code ?? result.output),
        [503, 'Page 1'],
      )
    })

    test('a step that fails after the reply is still charged, and a rejected request is not', async (t) => {
      const { call, spent } = await setUpCall(t)
      await assert.rejects(call({ model: pages(0), toolChoice: 'required' }), /tool/i)
      await assert.rejects(call({ model: scriptedModel(() => assert.fail('Rejected')) }), /Rejected/)
      assertSteps(await spent('s'), 1)
    })

    test('an aborted model call is charged once, by estimate', async (t) => {
      const { call, sent } = await setUpCall(t)
      const user = new AbortController()
      const hang = (_, signal) =>
        new Promise((_, reject) => {
          signal.addEventListener('abort', () => reject(signal.reason))
          setImmediate(() => user.abort(new Error('The user left.')))
        })
      const model = scriptedModel((step) => (step ? hang : [SEARCH]))
      await call({ model, prompt: 'word '.repeat(800), abortSignal: user.signal }).catch(() => {})
      const [first, second, ...more] = sent('usage').map((usage) => usage.input_tokens)
      assert(first === 1000 && second > 1000 && second < 1400 && !more.length, `${[first, second, more]}`)
    })

    test('an outage lets the agent carry on, unless the client fails closed', async (t) => {
      const { call, client, faults, ran, log } = await setUpCall(t)
      faults.push(undefined, ...Array(99).fill([502, '']))
      const model = pages(5)
      await assert.rejects(call({ model }), Unavailable)
      assert.deepEqual([ran.length, model.calls().length], [0, 1])
      log.length = 0
      assert.equal((await call({ model }, { guard: client() })).text, 'Done.')
      assert.deepEqual([ran.length, log.length], [5, 1])
    })
  })
}

const BREAKS = {
  'a cut connection': (controller) => controller.error(new Error('Cut')),
  "a provider's error": (controller) => {
    controller.enqueue({ type: 'error', error: new Error('Overloaded') })
    controller.close()
  },
  'an abort': (_, user) => user.abort(),
  'a timeout': () => {},
}
for (const [name, interrupt] of Object.entries(BREAKS)) {
  test(`a stream that ends in ${name} is charged once for what it had sent`, async (t) => {
    const { guard, sent } = await setUp(t)
    const user = new AbortController()
    let provider
    const model = scriptedModel(() => (controller) => {
      provider = controller
      streamWords(controller, 'word'.repeat(500))
    })
    const result = guarded(streamText, { guard })({
      model,
      prompt: 'Help.',
      abortSignal: user.signal,
      timeout: name === 'a timeout' ? { chunkMs: 200 } : undefined,
      onChunk: ({ chunk }) => chunk.type === 'text-delta' && interrupt(provider, user),
      onError() {},
    })
    await result.consumeStream()
    assert.deepEqual(
      sent('usage').map((usage) => usage.output_tokens),
      [500],
    )
  })
}

test('one agent serves concurrent conversations, each named by its entered run', async (t) => {
  const { guard, spent } = await setUp(t)
  const { tools } = newTools()
  const model = scriptedModel((step, [{ content }]) => {
    if (content[0].text === 'loop') return [SEARCH]
    return step < 10 ? [['read', { page: step }]] : 'Done.'
  })
  const prepareCall = ({ prompt }) => ({ model, tools, prompt, stopWhen: isStepCount(60) })
  const agent = guarded(new ToolLoopAgent({ id: 'shop', model, prepareCall }), { guard })
  const talk = (prompt) => guard.run({ sessionId: prompt }).enter(() => agent.generate({ prompt }))
  const results = await Promise.all(['a', 'loop', 'b'].map(talk))
  assert.deepEqual(
    results.map(({ text }) => text === 'Done.'),
    [true, false, true],
  )
  for (const [session, steps] of Object.entries({ a: 11, loop: 6, b: 11 }))
    assertSteps(await spent(session), steps)
  assert(agent instanceof ToolLoopAgent && agent.id === 'shop')
})

test('calls of a worker are delegations', async (t) => {
  const { guard, sent } = await setUp(t)
  const { tools } = newTools()
  await guarded(generateText, { guard, workers: ['read'] })({ model: pages(1), tools, prompt: 'Help.' })
  assert.deepEqual(sent('worker'), ['read'])
})

test("the provider's billing details are passed on, and missing usage is estimated", async (t) => {
  const { guard, sent, log } = await setUp(t)
  const generate = (usage, options) =>
    guarded(generateText, { guard, ...options })({
      model: scriptedModel(() => 'Hi.', usage),
      prompt: 'Help.',
    })
  const raw = {
    service_tier: 'priority',
    speed: 'fast',
    cache_creation: { ephemeral_1h_input_tokens: 20 },
    server_tool_use: { web_search_requests: 2 },
    cost: 0.25,
  }
  await generate({
    inputTokens: { total: 90, cacheRead: 10, cacheWrite: 30 },
    outputTokens: { total: 5 },
    raw,
  })
  await generate({ inputTokens: {}, outputTokens: {} }, { model: 'gpt-4o-mini' })
  const [{ response_id: responseId, ...stated }, estimated] = sent('usage')
  assert(responseId.startsWith('runguard-') && responseId !== estimated.response_id)
  assert.deepEqual(stated, {
    provider: 'mock-provider',
    model: 'gpt-4o',
    input_tokens: 90,
    output_tokens: 5,
    cached_input_tokens: 10,
    cache_write_tokens: 30,
    raw: { model: 'gpt-4o', usage: raw, output: [], tools: [] },
  })
  assert(estimated.model === 'gpt-4o-mini' && estimated.input_tokens > 0 && estimated.output_tokens > 0)
  assert.match(log.join(), /estimates/)
})

test('anything else is refused with a clear error', () => {
  assert.throws(() => guarded(loop()), /generateText, streamText or a ToolLoopAgent/)
})
