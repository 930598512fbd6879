version: 2
project_name: kvrouter

before:
  hooks:
    - sh -c 'mkdir -p completions && for shell in bash zsh fish; do go run ./cmd/router completion $shell >completions/router.$shell || exit; done'

builds:
  - main: ./cmd/router
    binary: router
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64]
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.release=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    wrap_in_directory: true
    files: [LICENSE, README.md, docs/*, completions/*, deploy/systemd/kvrouter.service, deploy/systemd/router.yaml]

nfpms:
  - formats: [deb]
    file_name_template: "{{ .ConventionalFileName }}"
    description: OpenAI-compatible gateway for vLLM replicas
    maintainer: The kvrouter project
    license: Apache-2.0
    section: net
    dependencies: [procps] # for the unit's kill
    recommends: [ca-certificates]
    contents:
      - {src: deploy/systemd/kvrouter.service, dst: /lib/systemd/system/kvrouter.service}
      - {src: deploy/systemd/router.yaml, dst: /etc/kvrouter/router.yaml, type: config|noreplace}
      - {src: completions/router.bash, dst: /usr/share/bash-completion/completions/router}
      - {src: completions/router.zsh, dst: /usr/share/zsh/vendor-completions/_router}
      - {src: completions/router.fish, dst: /usr/share/fish/vendor_completions.d/router.fish}
      - {src: LICENSE, dst: /usr/share/doc/kvrouter/copyright}
      - {src: README.md, dst: /usr/share/doc/kvrouter/README.md}
      - {src: docs/*, dst: /usr/share/doc/kvrouter/docs/}
    scripts:
      postinstall: deploy/systemd/postinst
      preremove: deploy/systemd/prerm

checksum:
  name_template: checksums.txt

release:
  draft: true
  prerelease: auto
