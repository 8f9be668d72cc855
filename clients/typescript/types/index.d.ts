/** US dollars. A string keeps every digit. */
export type Money = number | string

export interface ToolCall {
  toolName: string
  toolArgs?: unknown
  toolArgsHash?: string
  callId?: string
}

export interface Result {
  callId?: string
  toolName?: string
  output?: unknown
  /** True, a text, or what was thrown. */
  error?: unknown
  statusCode?: number
  /** The request got no response. */
  httpError?: unknown
  /** The answer's `Retry-After`: seconds, or an HTTP date. */
  retryAfter?: number | string
}

export interface Usage {
  costUsd?: Money
  model?: string
  /** Includes the tokens read from and written to the cache. */
  inputTokens?: number
  /** Includes reasoning. */
  outputTokens?: number
  cachedInputTokens?: number
  cacheWriteTokens?: number
  cacheWrite1hTokens?: number
  audioInputTokens?: number
  audioOutputTokens?: number
  cachedAudioInputTokens?: number
  imageInputTokens?: number
  imageOutputTokens?: number
  webSearches?: number
  fileSearches?: number
  serviceTier?: string
  speed?: string
  /** Who served the model: a name or a base URL. Of several, a known URL counts first. */
  provider?: string | string[]
  /** The provider's id for the answer, which is charged once. */
  responseId?: string
  /** The provider's answer, or its usage object. No text of it is sent. */
  raw?: object
  holdId?: string
}

export interface Context {
  tokens?: number
  messages?: unknown
  model?: string
  agent?: string
  automatic?: boolean
}

/** What has happened. */
export interface Report {
  results?: Result | readonly Result[]
  usage?: Usage
  context?: Context
  flow?: string
}

/** What the agent is about to do, and optionally what has happened. */
export interface Question extends Report, Partial<ToolCall> {
  toolCalls?: readonly ToolCall[]
  /** What the model wrote beside the call. */
  remark?: string
  callCount?: number
  worker?: string
  delegationData?: { total?: number; perWorker?: Readonly<Record<string, number>> }
  reserveUsd?: Money
}

export interface Decision {
  readonly allowed: boolean
  /** The server gave no answer, and the client let the request through by itself. */
  readonly unreachable: boolean
  /** RunGuard or its state store is down, so no check ran, unless `local` is true. */
  readonly degraded: boolean
  /** Degraded but checked: the server decided without its usual store. */
  readonly local: boolean
  readonly reason?: string
  /** Written for the model. */
  readonly message: string
  /** On a refusal: one sentence that is safe to show to the agent's end user. */
  readonly userMessage: string
  /** Every later action of this run will be refused too. */
  readonly halt: boolean
  readonly retryable: boolean
  readonly warnings: readonly { readonly check: string; readonly message: string }[]
  readonly checks: Readonly<Record<string, string>>
  readonly evidence: Readonly<Record<string, unknown>>
  /** Exact decimal strings. */
  readonly budget: {
    readonly maxUsd?: string
    readonly spentUsd?: string
    readonly heldUsd?: string
    readonly remainingUsd?: string
    readonly appRemainingUsd?: string
    readonly customerRemainingUsd?: string
  }
  readonly backoffMs?: number
  readonly holdId?: string
  readonly decisionId?: string
  readonly eventId?: string
}

export interface Settings {
  /** Default: RUNGUARD_URL, or http://127.0.0.1:8000. */
  url?: string
  /** A guard key. Default: RUNGUARD_KEY. */
  key?: string
  /** The longest that one request may take, its retries included. Default: 1000. */
  deadlineMs?: number
  /** Whether the agent carries on when RunGuard cannot answer. Default: true. */
  failOpen?: boolean
  guardTypes?: readonly string[]
  /** Changes to the app's policy, in the policy's own names. */
  overrides?: Readonly<Record<string, unknown>>
  /** Default: console. */
  logger?: { warn(message: string): void }
  /** Milliseconds. Times the pauses and log reminders of an outage, so that a test need not wait for them. */
  clock?: () => number
}

/** A session or run id that is left out is made up. */
export interface RunIds {
  /** The conversation, which has one budget. */
  sessionId?: string
  runId?: string
  /** Whom the work is for. Without one, the session's latest is charged. */
  customerId?: string
}

export interface ToolOptions<Args extends unknown[]> {
  /** Default: the function's name. */
  name?: string
  /** Returns what RunGuard is sent as the call's arguments. Use it to leave out secrets. */
  args?: (...args: Args) => unknown
}

/** Asks before each call of a function, and reports its result. A refused call rejects with Tripped. */
export interface GuardTool {
  <F extends (...args: never[]) => Promise<unknown>>(fn: F, options?: ToolOptions<Parameters<F>>): F
  <This, Args extends unknown[], Value>(
    fn: (this: This, ...args: Args) => Value,
    options?: ToolOptions<Args>,
  ): (this: This, ...args: Args) => Promise<Awaited<Value>>
}

/** One task in a conversation. */
export interface Run {
  readonly sessionId: string
  readonly runId: string
  readonly customerId: string | undefined
  /** Asks whether the agent may act; with no action, whether it may go on at all. Rejects with Tripped. */
  check(question?: Question): Promise<Decision>
  /** Rejects with Tripped if the report trips a check. It is recorded all the same. */
  report(report: Report): Promise<Decision>
  /** Guards a function whose calls all belong to this run, wherever they are made. */
  readonly tool: GuardTool
  /** Guarded tools that `work` calls, at once or later, belong to this run. */
  enter<Value>(work: (run: Run) => Value): Value
  /** Each check's latest warning since the last call of this method, to put into the next prompt. */
  popWarnings(): string[]
}

/** One app on one server. Share it; it needs no closing. */
export declare class RunGuard {
  constructor(settings?: Settings)
  run(ids?: RunIds): Run
  /**
   * Sends the usage that an outage has left waiting, and resolves to whether all of it has gone. This happens by
   * itself in the background and when Node runs out of work. Call it before `process.exit`, or a freeze.
   */
  flush(): Promise<boolean>
  /** Guards a function whose calls belong to the run that was entered around them. */
  readonly tool: GuardTool
}

/** The base of every error that the client throws. */
export declare class RunGuardError extends Error {}

/** A check said no. The message is written for the model to read. */
export declare class Tripped extends RunGuardError {
  constructor(decision: Decision)
  readonly name: 'Tripped'
  readonly decision: Decision
  /** For the agent's end user. It holds no amounts, tool names or arguments. */
  readonly userMessage: string
}

/** Nothing could be checked, and the client or the app's policy fails closed. */
export declare class Unavailable extends RunGuardError {
  readonly name: 'Unavailable'
}

/** The key, the URL or a field is wrong. It never fails open, because waiting would not cure it. */
export declare class ConfigurationError extends RunGuardError {
  readonly name: 'ConfigurationError'
}
