//! A blocking client that shows each row as its values joined by `|`.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use rowtide_standin::{Options, Standin};
use tiberius::{AuthMethod, ColumnData, Config, EncryptionLevel, IntoRow, Row, ToSql};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Client {
    runtime: Runtime,
    inner: tiberius::Client<Compat<TcpStream>>,
}

pub fn start() -> (Standin, Client) {
    start_with(Options::default())
}

pub fn start_with(options: Options) -> (Standin, Client) {
    let server = Standin::start(options).unwrap();
    let client = Client::new(&server);
    (server, client)
}

/// A server that captures `dbo.t (id int PRIMARY KEY, v varchar(50))`, and does so only when
/// [`Client::capture`] says.
pub fn start_captured(options: Options) -> (Standin, Client) {
    let (server, mut sql) = start_with(Options {
        idle_interval: Duration::MAX,
        ..options
    });
    sql.run("CREATE TABLE t (id int PRIMARY KEY, v varchar(50)); EXEC sys.sp_cdc_enable_db");
    sql.enable("t", "");
    sql.run("EXEC sys.sp_cdc_stop_job");
    sql.capture();
    (server, sql)
}

/// A login named `reader`, which has been granted nothing.
pub fn reader(server: &Standin, sql: &mut Client) -> Client {
    sql.run("CREATE LOGIN reader WITH PASSWORD = 'secret'; CREATE USER reader");
    Client::log_in(server, "reader", "secret", "rowtide").unwrap()
}

/// Turns Change Tracking on for the database and for `dbo.t`.
pub const TRACK: &str =
    "ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON; ALTER TABLE t ENABLE CHANGE_TRACKING";

pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::yield_now();
    }
}

/// The net changes of `dbo.t` over all that is captured.
pub fn net(option: &str) -> String {
    format!(
        "cdc.fn_cdc_get_net_changes_dbo_t(sys.fn_cdc_get_min_lsn('dbo_t'), sys.fn_cdc_get_max_lsn(), '{option}')"
    )
}

impl Client {
    pub fn new(server: &Standin) -> Self {
        Self::in_database(server, &Options::default().database).unwrap()
    }

    pub fn in_database(server: &Standin, database: &str) -> tiberius::Result<Self> {
        let Options { user, password, .. } = Options::default();
        Self::log_in(server, &user, &password, database)
    }

    pub fn log_in(
        server: &Standin,
        user: &str,
        password: &str,
        database: &str,
    ) -> tiberius::Result<Self> {
        let mut config = Config::new();
        config.authentication(AuthMethod::sql_server(user, password));
        config.database(database);
        config.application_name("test");
        config.encryption(EncryptionLevel::NotSupported);
        config.command_timeout(None);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let inner = runtime.block_on(async {
            let socket = TcpStream::connect(("127.0.0.1", server.port())).await?;
            socket.set_nodelay(true)?;
            tiberius::Client::connect(config, socket.compat_write()).await
        })?;
        Ok(Self { runtime, inner })
    }

    /// The rows that arrived, and how the response ended.
    pub fn partial(&mut self, batch: &str) -> (Vec<Row>, tiberius::Result<()>) {
        let mut rows = Vec::new();
        let outcome = self.runtime.block_on(async {
            let mut stream = self.inner.simple_query(batch).await?.into_row_stream();
            while let Some(row) = stream.try_next().await? {
                rows.push(row);
            }
            Ok(())
        });
        (rows, outcome)
    }

    /// Sends a batch, and gives up on its first row once `condition` holds. It reads no further.
    pub fn send_until(&mut self, batch: &str, mut condition: impl FnMut() -> bool) {
        self.runtime.block_on(async {
            let mut request = std::pin::pin!(self.inner.simple_query(batch));
            while !condition() {
                let patience = Duration::from_millis(5);
                if tokio::time::timeout(patience, &mut request).await.is_ok() {
                    return wait_until(condition);
                }
            }
        });
    }

    /// Sends an attention, and waits for the server to acknowledge it.
    pub fn cancel(&mut self) {
        self.runtime.block_on(self.inner.cancel_query()).unwrap();
    }

    /// Counts a result's rows without keeping them.
    #[track_caller]
    pub fn count(&mut self, batch: &str) -> u64 {
        let counted = self.runtime.block_on(async {
            let rows = self.inner.simple_query(batch).await?.into_row_stream();
            rows.try_fold(0, async |count, _| Ok(count + 1)).await
        });
        counted.unwrap()
    }

    #[track_caller]
    pub fn raw(&mut self, batch: &str) -> Vec<Row> {
        match self.partial(batch) {
            (rows, Ok(())) => rows,
            (_, Err(error)) => panic!("{error}\nin: {batch}"),
        }
    }

    #[track_caller]
    pub fn run(&mut self, batch: &str) {
        self.raw(batch);
    }

    #[track_caller]
    pub fn rows(&mut self, batch: &str) -> Vec<String> {
        self.raw(batch).iter().map(show).collect()
    }

    #[track_caller]
    pub fn row(&mut self, batch: &str) -> String {
        let mut rows = self.rows(batch);
        assert_eq!(rows.len(), 1, "{batch} gave {rows:?}");
        rows.remove(0)
    }

    /// Goes through `sp_executesql`.
    pub fn call(&mut self, text: &str, parameters: &[&dyn ToSql]) -> tiberius::Result<Vec<String>> {
        let results = self.runtime.block_on(async {
            self.inner
                .query(text, parameters)
                .await?
                .into_results()
                .await
        })?;
        Ok(results.iter().flatten().map(show).collect())
    }

    /// Gives the number of rows loaded.
    pub fn bulk_load(
        &mut self,
        table: &str,
        rows: impl IntoIterator<Item = impl IntoRow<'static>>,
    ) -> tiberius::Result<u64> {
        self.runtime.block_on(async {
            let mut load = self.inner.bulk_insert(table).await?;
            for row in rows {
                load.send(row.into_row()).await?;
            }
            Ok(load.finalize().await?.total())
        })
    }

    pub fn rows_affected(&mut self, text: &str) -> Vec<u64> {
        self.runtime
            .block_on(self.inner.execute(text, &[]))
            .unwrap()
            .rows_affected()
            .into()
    }

    /// The number of the error that `batch` raises.
    #[track_caller]
    pub fn error(&mut self, batch: &str) -> u32 {
        match self.partial(batch).1 {
            Ok(()) => panic!("no error from {batch}"),
            Err(error) => error
                .code()
                .unwrap_or_else(|| panic!("{error}\nin: {batch}")),
        }
    }

    #[track_caller]
    pub fn enable(&mut self, table: &str, more: &str) {
        self.run(&format!(
            "EXEC sys.sp_cdc_enable_table 'dbo', '{table}', @role_name = NULL {more}"
        ));
    }

    #[track_caller]
    pub fn capture(&mut self) {
        self.run("EXEC sys.sp_cdc_scan");
    }
}

pub fn show(row: &Row) -> String {
    fn text(value: &Option<impl ToString>) -> String {
        value.as_ref().map_or("NULL".into(), ToString::to_string)
    }
    let cells = row.cells().map(|(_, cell)| match cell {
        ColumnData::Bit(value) => text(&value.map(u8::from)),
        ColumnData::U8(value) => text(value),
        ColumnData::I16(value) => text(value),
        ColumnData::I32(value) => text(value),
        ColumnData::I64(value) => text(value),
        ColumnData::F32(value) => text(value),
        ColumnData::F64(value) => text(value),
        ColumnData::String(value) => text(value),
        ColumnData::Guid(value) => text(value),
        ColumnData::Xml(value) => text(value),
        ColumnData::Numeric(value) => {
            text(&value.map(|number| format!("{}e-{}", number.value(), number.scale())))
        }
        ColumnData::Binary(value) => text(
            &value
                .as_ref()
                .map(|bytes| format!("0x{}", hex::encode(bytes))),
        ),
        other => format!("{other:?}"),
    });
    cells.collect::<Vec<_>>().join("|")
}
