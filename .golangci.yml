version: "2"

run:
  build-tags: [browser, servers]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - intrange
    - modernize
    - nilnesserr
    - nolintlint
    - predeclared
    - reassign
    - revive
    - sloglint
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    depguard:
      rules:
        routing-is-pure:
          files: ["${base-path}/routing/**", "**/telemetry/timing/**", "!$test"]
          deny:
            - {pkg: net, desc: the decision and the timer do no I/O}
            - {pkg: os, desc: the decision and the timer do no I/O}
            - {pkg: log, desc: the decision and the timer do no I/O}
            - {pkg: github.com/valyala/fasthttp, desc: the decision knows no transport}
            - {pkg: go.opentelemetry.io, desc: callers report what was decided}
            - {pkg: github.com/hashicorp/golang-lru/v2/expirable, desc: it reads the clock}
            - {pkg: github.com/kvrouter/kvrouter/config, desc: callers translate the settings}
            - {pkg: github.com/kvrouter/kvrouter/internal/fleet, desc: scrapes enter as events}
            - {pkg: github.com/kvrouter/kvrouter/internal/sim, desc: predictions must not grade themselves}
        simulator-stands-alone:
          files: ["**/internal/sim/**", "!$test"]
          deny:
            - {pkg: github.com/kvrouter/kvrouter/routing, desc: predictions must not grade themselves}
        nothing-below-the-proxy-imports-it:
          files: ["${base-path}/config/**", "${base-path}/routing/**", "**/telemetry/**", "**/internal/{admin,relay,dispatch,tenant,dialect,containment,record,fleet,metrics,sim}/**", "!$test"]
          deny:
            - {pkg: github.com/kvrouter/kvrouter/proxy, desc: "a request flows one way: inspect, route, relay, record"}
        only-the-proxy-imports-admin:
          files: ["**/internal/**", "!$test"]
          deny:
            - {pkg: github.com/kvrouter/kvrouter/internal/admin, desc: "imports run one way: proxy, admin, relay, dispatch"}
        the-parts-of-the-relay-do-not-import-it:
          files: ["**/internal/{dispatch,tenant,dialect,containment,record}/**", "!$test"]
          deny:
            - {pkg: github.com/kvrouter/kvrouter/internal/relay, desc: "imports run one way: proxy, admin, relay, dispatch"}
        the-dispatcher-sees-no-request:
          files: ["**/internal/dispatch/**", "!$test"]
          deny:
            - {pkg: github.com/kvrouter/kvrouter/internal/inspect, desc: a Need says all that placement may know}
            - {pkg: github.com/kvrouter/kvrouter/internal/dialect, desc: a Need says all that placement may know}
        dialects-know-no-transport:
          files: ["**/internal/dialect/**", "!$test"]
          deny:
            - {pkg: github.com/kvrouter/kvrouter/internal/http1, desc: a dialect works on bytes}
            - {pkg: github.com/kvrouter/kvrouter/internal/dispatch, desc: a dialect works on bytes}
            - {pkg: github.com/valyala/fasthttp, desc: a dialect works on bytes}
        test-code-stays-in-tests:
          files: ["!$test", "!**/internal/replicatest/**"]
          deny:
            - {pkg: github.com/kvrouter/kvrouter/internal/replicatest, desc: it is for tests}
    errcheck:
      exclude-functions: [(net.Conn).Close, (net.Listener).Close]
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$
          msg: callers pass the time
    gocritic:
      disabled-checks: [ifElseChain]
  exclusions:
    presets: [std-error-handling, common-false-positives]
    rules:
      - linters: [forbidigo]
        path-except: ^(routing|telemetry/timing)/
      - linters: [forbidigo, unparam]
        path: _test\.go$

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
