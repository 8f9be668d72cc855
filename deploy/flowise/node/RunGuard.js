'use strict'
// The Flowise node: reads its form, finds the chat model and puts the breaker on it.

const { randomUUID } = require('node:crypto')
const { getCredentialData } = require('../../../src/utils')
const { guardModel } = require('./breaker')
const { createClient } = require('./client')
const { DEFAULT_DEADLINE_MS, FIELDS, THRESHOLDS } = require('./fields')
const { asId } = require('./messages')
const { replyWhenStopped } = require('./reply')
const { isTestChat } = require('./testChat')

const NAME = 'runGuardCircuitBreaker'
const LABEL = 'RunGuard Circuit Breaker'

const MAX_ID_CHARACTERS = 256
const UNFILLED_VARIABLE = /\{\{.*\}\}|\$\{.*\}|\[object Object\]|^undefined$|^(?:sys|\d{13})\.[a-z]+_id$/s

const isSet = (value) => value !== undefined && value !== null && value !== ''
const invalid = (field, fix) => new Error(`${LABEL}: "${field}" ${fix}.`)

function jsonObject(value, field) {
    if (!isSet(value)) return {}
    try {
        const parsed = typeof value === 'string' ? JSON.parse(value) : structuredClone(value)
        if (parsed && typeof parsed === 'object' && !Array.isArray(parsed)) return parsed
    } catch {
        // The parser's message quotes the text, which may hold a secret.
    }
    throw invalid(field, 'must be a JSON object')
}

function number(value, field) {
    if (Number.isFinite(Number(value)) && Number(value) >= 0) return Number(value)
    throw invalid(field, 'must be a number of zero or more')
}

function guardUrl(value) {
    const base = String(value ?? '').trim()
    if (!/^https?:\/\//i.test(base) || !URL.canParse(base)) {
        throw invalid('RunGuard URL', 'must be an address such as http://127.0.0.1:8000')
    }
    return `${base.replace(/\/+$/, '').replace(/\/api\/guard$/, '')}/api/guard`
}

/** A variable that was never filled in would make all visitors one customer, with one cap. */
function customerId(value, log) {
    const text = String(value ?? '').trim()
    if (!UNFILLED_VARIABLE.test(text)) return (text.length > MAX_ID_CHARACTERS ? asId(text) : text) || undefined
    log('error', `"Customer ID" holds a variable that was never filled in, so no customer's cap applies.`)
    return undefined
}

/** The fields that go into every request of this turn. */
function commonFields(inputs, options) {
    const overrides = jsonObject(inputs.overrides, 'Other Overrides')
    for (const { label, name, check, setting } of THRESHOLDS) {
        if (!isSet(inputs[name])) continue
        overrides[check] = { ...overrides[check], [setting]: number(inputs[name], label) }
    }
    const checks = String(inputs.checks ?? '').match(/\w+/g)
    return {
        session_id: asId(String(options.sessionId || options.chatId || randomUUID())),
        // A Chatflow has no id for the turn, but builds its nodes afresh for each one.
        run_id: options.apiMessageId || randomUUID(),
        flow: options.chatflowid ? asId(String(options.chatflowid)) : undefined,
        app_id: inputs.appId?.trim() || undefined,
        guard_types: checks ?? undefined,
        overrides: Object.keys(overrides).length ? overrides : undefined
    }
}

const providers = (options) =>
    Object.values(options.componentNodes).filter(
        (node) => node.category === 'Chat Models' && node.name !== NAME && !node.tags?.includes('LlamaIndex')
    )

async function buildModel(nodeData, input, options) {
    const { modelProvider, modelCredential, modelName, modelSettings, streaming, allowImageUploads } =
        nodeData.inputs
    const provider = providers(options).find((node) => node.name === modelProvider)
    if (!provider)
        throw invalid('Chat Model', 'must be wired in or, in an Agentflow, "Model Provider" chosen')

    const defaults = provider.inputs.map((field) => [field.name, field.default])
    const chosen = Object.entries({ modelName, streaming, allowImageUploads }).filter(([, value]) =>
        isSet(value)
    )
    const inputs = {
        ...Object.fromEntries([...defaults, ...chosen]),
        ...jsonObject(modelSettings, 'Model Settings')
    }
    const { nodeClass } = require(provider.filePath)
    return new nodeClass().init({ ...nodeData, credential: modelCredential, inputs }, input, options)
}

class RunGuardCircuitBreaker {
    label = LABEL
    name = NAME
    version = 1.2
    type = 'RunGuard'
    icon = 'runguard.svg'
    category = 'Chat Models'
    description =
        'Wraps a chat model and stops its agent when it loops, overspends or keeps calling a failing API'
    baseClasses = ['RunGuard', 'BaseChatModel', 'BaseLanguageModel', 'Runnable']
    credential = {
        label: 'RunGuard Credential',
        name: 'credential',
        type: 'credential',
        credentialNames: ['runGuardApi']
    }
    inputs = FIELDS

    loadMethods = {
        async listProviders(_, options) {
            return providers(options).map(({ label, name, icon }) => ({ label, name, imageSrc: icon }))
        },

        async listModelCredentials(_, options) {
            // Without the workspace filter this would list other workspaces' credentials.
            if (!options.searchOptions?.workspaceId) return []
            const kinds = new Set(
                providers(options).flatMap((node) => node.credential?.credentialNames ?? [])
            )
            const repository = options.appDataSource.getRepository(options.databaseEntities.Credential)
            return (await repository.findBy(options.searchOptions))
                .filter((row) => kinds.has(row.credentialName))
                .map((row) => ({ label: row.name, name: row.id, description: row.credentialName }))
        }
    }

    async init(nodeData, input, options) {
        const { inputs } = nodeData
        const { runGuardKey } = await getCredentialData(nodeData.credential ?? '', options)
        if (!runGuardKey) throw invalid('RunGuard Credential', 'must be chosen, and hold a guard key')

        const common = commonFields(inputs, options)
        const log = (level, text) =>
            (options.logger ?? console)[level](`[RunGuard] session ${common.session_id}: ${text}`)
        const ask = createClient({
            url: guardUrl(inputs.runGuardUrl),
            key: runGuardKey.trim(),
            deadlineMs: Math.ceil(number(inputs.deadlineMs ?? 0, 'Deadline (ms)')) || DEFAULT_DEADLINE_MS,
            common: { ...common, customer_id: customerId(inputs.customerId, log) },
            log,
            inTestChat: isTestChat(options.chatId)
        })
        const model = inputs.chatModel || (await buildModel(nodeData, input, options))
        guardModel(model, { ask, log, nodeId: nodeData.id })
        // A flow that was saved before the node had this field keeps its error.
        return inputs.onStop === 'reply' ? replyWhenStopped(model) : model
    }
}

module.exports = { nodeClass: RunGuardCircuitBreaker }
