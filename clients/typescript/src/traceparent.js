// Finds the caller's current span without depending on @opentelemetry/api. All its 1.x copies share these symbols.

const API = Symbol.for('opentelemetry.js.api.1')
const SPAN = Symbol.for('OpenTelemetry Context Key SPAN')
const VALID = /^00-(?!0{32})[\da-f]{32}-(?!0{16})[\da-f]{16}-[\da-f]{2}$/

/** @returns {string | undefined} */
function currentTraceparent() {
  const span = Reflect.get(globalThis, API)?.context?.active().getValue(SPAN)?.spanContext()
  if (!span) return undefined
  const flags = Number(span.traceFlags).toString(16).padStart(2, '0')
  const traceparent = `00-${span.traceId}-${span.spanId}-${flags}`
  return VALID.test(traceparent) ? traceparent : undefined
}

module.exports = { currentTraceparent }
