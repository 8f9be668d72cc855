'use strict'
// Plays a scripted agent through the installed node, with stand-ins for the little of Flowise and LangChain
// that it touches. Usage: drive_node.js FLOWISE_COMPONENTS_DIST < SCENARIO

const { channel } = require('node:diagnostics_channel')
const { EventEmitter } = require('node:events')
const { readFileSync } = require('node:fs')

const dist = process.argv[2]
const scenario = JSON.parse(readFileSync(0, 'utf8'))
const report = { modelCalls: 0, toolCalls: 0, answers: [], errors: [], logs: [], requests: [] }
let isAway = false

require(`${dist}/src/utils`).getCredentialData = async () => ({ runGuardKey: scenario.key })
require(`${dist}/src/httpSecurity`).secureAxiosRequest = async ({ url, method, headers, data, signal }) => {
    report.requests.push({ ...data, idempotencyKey: headers['Idempotency-Key'] })
    if (scenario.hung) return new Promise(() => {})
    if (scenario.denied) throw new Error('isDeniedIP: Error: Access to this host is denied by policy.')
    if (scenario.redirected) throw new Error('Too many redirects')
    if (isAway || report.requests.length > scenario.downAfter) throw new Error('connect ECONNREFUSED')
    const response = await fetch(url, { method, headers, body: JSON.stringify(data), signal })
    const answer = { status: response.status, data: await response.json().catch(() => '') }
    if (scenario.degraded) answer.data.degraded = true
    if (scenario.lostAnswers?.includes(report.requests.length)) throw new Error('socket hang up')
    return answer
}

const message = (type, content, rest) => ({ type, content, ...rest })

class Model {
    constructor(fields) {
        this.fields = fields
        this.callbacks = fields.callbacks
    }

    // As LangChain's OpenAI models do, this builds a new model from the fields.
    bindTools() {
        return new Model(this.fields)
    }

    withStructuredOutput() {
        return this.bindTools()
    }

    async invoke(messages, step) {
        if (!scenario.streaming) return this.generate([messages], step)
        const chunks = []
        for await (const chunk of this._streamIterator(messages, step)) chunks.push(chunk)
        const reply = { ...chunks.at(-1), content: chunks.map(({ content }) => content).join('') }
        return { ...reply, tool_calls: chunks.flatMap((chunk) => chunk.tool_calls ?? []) }
    }

    async generate([messages], step) {
        let reply
        for await (reply of this._generate(messages, step));
        return reply
    }

    _streamIterator(messages, step) {
        return this._generate(messages, step)
    }

    // As in LangChain, a stream has yielded its reply before the callbacks hear of its end.
    async *_generate(messages, { text = '', calls = [] }) {
        const id = `model-call-${report.modelCalls}`
        const [handler] = this.callbacks
        await handler.handleChatModelStart({}, [messages], id, undefined, {}, [], {
            ls_model_name: 'gpt-4o-mini'
        })
        report.modelCalls++
        const made = calls.map(({ name, args }) => ({ id: 'always-the-same', name, args }))
        const reply = message('ai', text, {
            tool_calls: made.filter(({ args }) => typeof args !== 'string'),
            invalid_tool_calls: made.filter(({ args }) => typeof args === 'string'),
            usage_metadata: scenario.usage
        })
        yield reply
        await handler.handleLLMEnd({ generations: [[{ message: reply }]] }, id)
    }
}

async function playTurn(steps) {
    const { nodeClass } = require(`${dist}/nodes/chatmodels/RunGuard/RunGuard.js`)
    // The HTTP request that Flowise is serving meanwhile.
    if (scenario.serving) {
        const started = { request: scenario.serving, response: new EventEmitter() }
        channel('http.server.request.start').publish(started)
    }
    const write = (level) => (text) => report.logs.push(`${level}: ${text}`)
    const options = { logger: { warn: write('warn'), error: write('error') }, ...scenario.options }
    const inputs = { chatModel: new Model({}), ...scenario.inputs }
    const model = await new nodeClass().init({ id: 'node', credential: 'id', inputs }, '', options)
    const agent = scenario.structured ? model.withStructuredOutput({}) : model.bindTools()

    let messages = [message('human', 'Go.')]
    for (const step of steps) {
        if (step.prompt) messages = [message('human', step.prompt)]
        const reply = await agent.invoke(messages, step)
        if (reply.content) report.answers.push(reply.content)
        if (step.calls && !reply.tool_calls?.length && !reply.invalid_tool_calls?.length) return
        if (scenario.structured) continue
        messages.push(reply)
        for (const { output } of step.calls ?? []) {
            report.toolCalls++
            messages.push(message('tool', output, { tool_call_id: 'always-the-same' }))
        }
    }
}

async function main() {
    // Between turns, RunGuard may go 'away' and come 'back', and an operator may post to a URL.
    for (const turn of scenario.turns) {
        if (typeof turn === 'string') isAway = turn === 'away'
        else if (turn.url) await fetch(turn.url, { method: 'POST', headers: turn.headers })
        else await playTurn(turn).catch((error) => report.errors.push(error.message))
    }
    console.log(JSON.stringify(report))
}

main()
