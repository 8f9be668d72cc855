'use strict'
// Run in a Flowise installation. Wraps each of its chat models with a budget of zero, and prints what
// happens when an agent then calls it. Usage: every_provider.js RUNGUARD_URL KEY [PROVIDER]

const { globSync } = require('node:fs')
const { resolve } = require('node:path')

const [runGuardUrl, runGuardKey, only] = process.argv.slice(2)
const dist = resolve('node_modules/flowise-components/dist')
const NOWHERE = `${runGuardUrl}/no-model-here`

// There is no database here: every credential holds placeholders.
function placeholder(name) {
    if (/role|googleApplication/i.test(name)) return undefined
    return /url|endpoint|basepath/i.test(name) ? NOWHERE : 'placeholder'
}
require(`${dist}/src/utils`).getCredentialData = async () =>
    new Proxy(
        { runGuardKey, then: undefined },
        { get: (known, name) => (name in known ? known[name] : placeholder(name)) }
    )

const componentNodes = {}
for (const filePath of globSync(`${dist}/nodes/chatmodels/*/*.js`).filter(
    (path) => !path.includes('.test.')
)) {
    const { nodeClass } = require(filePath)
    if (!nodeClass) continue
    const node = Object.assign(new nodeClass(), { filePath })
    componentNodes[node.name] = node
}

const logs = []
const logger = { warn: (text) => logs.push(text), error: (text) => logs.push(text) }
const breaker = componentNodes.runGuardCircuitBreaker
const tool = {
    type: 'function',
    function: { name: 'search', parameters: { type: 'object', properties: {} } }
}

async function outcomeOf(modelProvider) {
    const blanks = componentNodes[modelProvider].inputs.filter((field) => !field.optional && !field.default)
    const modelSettings = Object.fromEntries(blanks.map(({ name }) => [name, placeholder(name)]))
    const inputs = {
        runGuardUrl,
        modelProvider,
        modelSettings: { ...modelSettings, basepath: NOWHERE },
        maxUsd: 0
    }
    const options = { componentNodes, logger, sessionId: modelProvider }
    let model
    try {
        model = await breaker.init({ id: 'agent', credential: 'any', inputs }, '', options)
    } catch (error) {
        return `not built: ${error.message}`
    }
    const agent = model.bindTools?.([tool]) ?? model
    return agent.invoke('Hello', { signal: AbortSignal.timeout(5000) }).then(
        () => 'answered',
        (error) => error.message
    )
}

async function main() {
    const outcomes = {}
    for (const { name } of await breaker.loadMethods.listProviders(null, { componentNodes })) {
        if (!only || name === only) outcomes[name] = await outcomeOf(name)
    }
    process.stdout.write(`\n${JSON.stringify({ outcomes, logs })}\n`, () => process.exit())
}

main()
