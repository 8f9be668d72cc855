// Imports nothing from `ai`: installed from a checkout, this package is a link and cannot see the app's copy.
import type { Decision, RunGuard } from './index.js'

export interface GuardedOptions {
  /** Default: a shared client that reads RUNGUARD_URL and RUNGUARD_KEY. */
  guard?: RunGuard
  /** The conversation, which has one budget. Default: that of the entered run, or a new one for each call. */
  sessionId?: string
  customerId?: string
  /** The tools whose calls are delegations to other agents. */
  workers?: readonly string[]
  /** The name to price usage by, where the provider's own is not a model's. */
  model?: string
  /** Called once when RunGuard ends a run. */
  onHalt?: (decision: Decision) => unknown
}

/** Guards `generateText`, `streamText` or a `ToolLoopAgent`. Each call of the result is one run. */
export declare function guarded<
  Target extends ((settings: never) => unknown) | { readonly settings: object },
>(target: Target, options?: GuardedOptions): Target
