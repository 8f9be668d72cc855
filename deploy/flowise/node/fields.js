'use strict'
// The node's form. Saved flows refer to these names, so they must not change.

const { DENY_LIST_FIX } = require('./denyList')

const DEFAULT_DEADLINE_MS = 2000

const extra = (field) => ({ ...field, optional: true, additionalParams: true })

// Agentflow V2 has no wires and cannot nest one model's form in another's, so it names the model here.
const agentflowModel = [
    {
        label: 'Model Provider',
        name: 'modelProvider',
        type: 'asyncOptions',
        loadMethod: 'listProviders',
        description: 'Agentflow only: the chat model to guard. In a Chatflow, wire one in instead.'
    },
    {
        label: 'Model Credential',
        name: 'modelCredential',
        type: 'asyncOptions',
        loadMethod: 'listModelCredentials',
        description: "Agentflow only: the provider's key, from the Credentials page."
    },
    {
        label: 'Model Name',
        name: 'modelName',
        type: 'string',
        placeholder: 'gpt-4o-mini',
        description: "Agentflow only. Empty means the provider's default."
    },
    {
        label: 'Model Settings',
        name: 'modelSettings',
        type: 'json',
        description: `Agentflow only: other inputs of the provider's node, such as {"temperature": 0.2}.`
    },
    {
        label: 'Allow Image Uploads',
        name: 'allowImageUploads',
        type: 'boolean',
        description: 'Agentflow only.'
    }
]

const THRESHOLDS = [
    { label: 'Max Repeats', name: 'maxRepeats', check: 'spiral', setting: 'max_repeats' },
    { label: 'Max Spend per Chat (USD)', name: 'maxUsd', check: 'budget', setting: 'max_usd' },
    { label: 'Max Tool Calls per Turn', name: 'maxCalls', check: 'budget', setting: 'max_calls' },
    { label: 'Max Context Tokens', name: 'maxContextTokens', check: 'context', setting: 'max_tokens' }
]

const guard = [
    {
        label: 'Customer ID',
        name: 'customerId',
        type: 'string',
        acceptVariable: true,
        description:
            'Whom the chat is for, such as {{$vars.customerId}}. All their chats share one daily and monthly cap.'
    },
    {
        label: 'App ID',
        name: 'appId',
        type: 'string',
        description: 'The key decides the app. Set this to have a key of another app reported.'
    },
    {
        label: 'Checks',
        name: 'checks',
        type: 'multiOptions',
        description: 'Empty means all of them.',
        options: [
            { label: 'Tool call loops', name: 'spiral' },
            { label: 'Budget', name: 'budget' },
            { label: 'Context size', name: 'context' },
            { label: 'Failing HTTP tools', name: 'http_failure' }
        ]
    },
    ...THRESHOLDS.map(({ label, name, check, setting }) => ({
        label,
        name,
        type: 'number',
        description: `Overrides ${check}.${setting}. Empty means the app's policy.`
    })),
    {
        label: 'Other Overrides',
        name: 'overrides',
        type: 'json',
        description: 'Shaped like the policy, such as {"spiral": {"polling_tools": ["job_status"] } }.'
    },
    {
        label: 'Deadline (ms)',
        name: 'deadlineMs',
        type: 'number',
        default: DEFAULT_DEADLINE_MS,
        description: 'With no answer by then, the agent carries on unguarded and the log says so.'
    },
    {
        label: 'When Stopped',
        name: 'onStop',
        type: 'options',
        default: 'reply',
        description: 'An error holds amounts and tool names, which a public chat would show.',
        options: [
            { label: 'Reply to the user', name: 'reply' },
            { label: 'Fail with the reason', name: 'error' }
        ]
    },
    // Flowise streams a Chatflow only if every chat model in it has this input.
    { label: 'Streaming', name: 'streaming', type: 'boolean', default: true }
]

const FIELDS = [
    { label: 'Chat Model', name: 'chatModel', type: 'BaseChatModel', optional: true },
    {
        label: 'RunGuard URL',
        name: 'runGuardUrl',
        type: 'string',
        default: 'http://127.0.0.1:8000',
        description: `Flowise blocks local and private addresses. ${DENY_LIST_FIX}`
    },
    ...[...agentflowModel, ...guard].map(extra)
]

module.exports = { DEFAULT_DEADLINE_MS, FIELDS, THRESHOLDS }
