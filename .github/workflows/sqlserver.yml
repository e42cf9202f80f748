# Runs the scenarios against Microsoft's SQL Server in place of the stand-in.
name: SQL Server

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: sqlserver-${{ github.ref }}
  cancel-in-progress: true

jobs:
  scenarios:
    runs-on: ubuntu-24.04
    # A real capture job pauses 5 s between rounds, and scenarios wait for it often.
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        version: ["2019", "2022"]
    services:
      sqlserver:
        image: mcr.microsoft.com/mssql/server:${{ matrix.version }}-latest
        env:
          ACCEPT_EULA: "Y"
          MSSQL_PID: Developer
          # The Agent runs the capture job.
          MSSQL_AGENT_ENABLED: "true"
          # The container lives for one job and listens on loopback only.
          MSSQL_SA_PASSWORD: Throwaway-Passw0rd
        ports:
          - 127.0.0.1:1433:1433
        options: >-
          --health-cmd "/opt/mssql-tools18/bin/sqlcmd -C -b -U sa -P Throwaway-Passw0rd -Q 'SELECT 1'"
          --health-interval 5s
          --health-retries 30
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade scenarios build release 1 from the history.
          fetch-depth: 0
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: "21"
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Rust, FreeTDS and promtool
        run: |
          rustup toolchain install stable --profile minimal
          sudo apt-get update
          sudo apt-get install -y freetds-bin pgbouncer postgresql prometheus
      - uses: Swatinem/rust-cache@v2
      - name: Run the scenarios
        env:
          ROWTIDE_TEST_SQLSERVER: sqlserver://sa:Throwaway-Passw0rd@127.0.0.1:1433
          ROWTIDE_TEST_CHROMIUM: google-chrome
          ROWTIDE_TEST_PATIENCE: "300"
        run: cargo xtask test --test-threads 8

  # It only compiles the feature: a login would need a domain.
  windows-login:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust and GSSAPI
        run: |
          rustup toolchain install stable --profile minimal
          sudo apt-get update
          sudo apt-get install -y libclang-dev libkrb5-dev
      - uses: Swatinem/rust-cache@v2
      - run: cargo check --locked --features windows-login
