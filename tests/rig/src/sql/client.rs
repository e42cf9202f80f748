//! One session on SQL Server. It sends only T-SQL that a real server accepts.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};

use serde_json::{Map, Value, json};
use tiberius::{AuthMethod, Client, Config, EncryptionLevel};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use super::cell;
use super::login::Login;
use super::lsn::Lsn;
use crate::name::TableName;
use crate::net::runtime;
use crate::wait::{unwind_if_interrupted, wait_timeout, wait_until};

/// Column names and their values, written as decoded Avro is.
pub type Row = Map<String, Value>;

/// One connection, and so one session: a transaction may span calls.
pub struct Sql {
    login: Login,
    client: Mutex<Client<Compat<TcpStream>>>,
}

impl Sql {
    #[track_caller]
    pub fn connect(login: &Login) -> Self {
        Self::try_connect(login).expect("a connection to SQL Server")
    }

    pub fn try_connect(login: &Login) -> tiberius::Result<Self> {
        let mut config = Config::new();
        config.host(&login.host);
        config.port(login.port);
        config.database(&login.database);
        config.authentication(AuthMethod::sql_server(&login.user, &login.password));
        config.application_name("rig");
        config.encryption(EncryptionLevel::NotSupported);
        config.command_timeout(Some(wait_timeout()));
        config.lossy_utf16_decoding(true);
        let client = runtime().block_on(async {
            let socket = TcpStream::connect(config.get_addr()).await?;
            socket.set_nodelay(true)?;
            Client::connect(config, socket.compat_write()).await
        })?;
        Ok(Self {
            login: login.clone(),
            client: Mutex::new(client),
        })
    }

    /// Another session under the same login.
    #[track_caller]
    pub fn session(&self) -> Self {
        Self::connect(&self.login)
    }

    /// Replaces a connection that the server has closed.
    #[track_caller]
    pub fn reconnect(&self) {
        let fresh = self.session().client.into_inner().expect("a new mutex");
        *self.client.lock().unwrap_or_else(PoisonError::into_inner) = fresh;
    }

    /// Runs one batch, and panics if the server reports an error.
    #[track_caller]
    pub fn exec(&self, batch: impl AsRef<str>) {
        self.results(batch.as_ref());
    }

    pub fn try_exec(&self, batch: impl AsRef<str>) -> tiberius::Result<()> {
        self.send(batch.as_ref()).map(drop)
    }

    #[track_caller]
    pub fn rows(&self, query: impl AsRef<str>) -> Vec<Row> {
        let rows = self.results(query.as_ref()).into_iter();
        let named = |row: tiberius::Row| {
            row.cells()
                .map(|(column, data)| (column.name().to_owned(), cell::to_json(data, false)))
                .collect()
        };
        rows.map(named).collect()
    }

    /// The first column of the only row.
    #[track_caller]
    pub fn value(&self, query: impl AsRef<str>) -> Value {
        let rows = self.rows(&query);
        assert_eq!(rows.len(), 1, "expected one row from {}", query.as_ref());
        rows[0].values().next().expect("a column").clone()
    }

    /// Inserts rows, each given as its parenthesised values, in one transaction.
    #[track_caller]
    pub fn insert(&self, table: &str, rows: impl IntoIterator<Item = String>) {
        let rows: Vec<_> = rows.into_iter().collect();
        self.exec("BEGIN TRANSACTION");
        // SQL Server allows 1,000 rows in one VALUES clause.
        for chunk in rows.chunks(1000) {
            self.exec(format!("INSERT INTO {table} VALUES {}", chunk.join(", ")));
        }
        self.exec("COMMIT TRANSACTION");
    }

    #[track_caller]
    fn results(&self, batch: &str) -> Vec<tiberius::Row> {
        match self.send(batch) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {batch:.2000}"),
        }
    }

    fn send(&self, batch: &str) -> tiberius::Result<Vec<tiberius::Row>> {
        unwind_if_interrupted();
        let mut client = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        // An error surfaces only at the end of the response, so all of it is read.
        let results =
            runtime().block_on(async { client.simple_query(batch).await?.into_results().await })?;
        Ok(results.into_iter().flatten().collect())
    }
}

// These methods turn CDC on and off, wait for the capture job, and run the cleanup.
impl Sql {
    /// Creates a table, captures it with net support, and waits until capture has reached it.
    #[track_caller]
    pub fn create_captured(&self, table: &str, columns: &str) {
        self.exec(format!("CREATE TABLE {table} ({columns})"));
        self.enable_capture(table, "@supports_net_changes = 1");
        self.wait_for_capture();
    }

    /// Calls `sp_cdc_enable_table` with further `arguments`, and does not wait for capture.
    #[track_caller]
    pub fn enable_capture(&self, table: &str, arguments: &str) {
        self.enable_database();
        self.call_for_table(
            "sp_cdc_enable_table",
            table,
            &format!("@role_name = NULL, {arguments}"),
        );
    }

    #[track_caller]
    pub fn disable_capture(&self, table: &str) {
        self.call_for_table("sp_cdc_disable_table", table, "@capture_instance = N'all'");
    }

    /// Turns CDC on for the database, if it is off, and adds the table `rig.marker`.
    #[track_caller]
    pub fn enable_database(&self) {
        // On a real server, databases that add their Agent jobs at once deadlock in msdb.
        static JOBS: Mutex<()> = Mutex::new(());

        if self.value("SELECT is_cdc_enabled FROM sys.databases WHERE name = DB_NAME()") == false {
            let _one_at_a_time = JOBS.lock().unwrap_or_else(PoisonError::into_inner);
            self.exec("EXEC sys.sp_cdc_enable_db");
            self.exec("CREATE SCHEMA rig");
            self.exec("CREATE TABLE rig.marker (id int PRIMARY KEY)");
            self.call_for_table("sp_cdc_enable_table", "rig.marker", "@role_name = NULL");
        }
    }

    /// Returns once every earlier commit is in the change tables, and the maximum LSN is past it.
    ///
    /// Capture follows commit order, so it is enough to write a marker and see that arrive.
    #[track_caller]
    pub fn wait_for_capture(&self) {
        static NEXT: AtomicU32 = AtomicU32::new(1);

        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        self.exec(format!("INSERT INTO rig.marker VALUES ({id})"));
        let arrived = format!("SELECT COUNT(*) FROM cdc.rig_marker_CT WHERE id = {id}");
        wait_until("capture to catch up", || self.value(&arrived) == 1);
    }

    /// Lets capture catch up, then stops it.
    #[track_caller]
    pub fn stop_capture(&self) {
        // A real server refuses to stop a job that has yet to start.
        self.wait_for_capture();
        self.exec("EXEC sys.sp_cdc_stop_job @job_type = N'capture'");
    }

    #[track_caller]
    pub fn start_capture(&self) {
        // A real server's Agent refuses (22022) while the job is still stopping.
        wait_until("the capture job to start", || {
            match self.try_exec("EXEC sys.sp_cdc_start_job @job_type = N'capture'") {
                Err(error) if error.code() == Some(22022) => false,
                outcome => outcome.map(|()| true).expect("sp_cdc_start_job"),
            }
        });
    }

    /// Removes all that one capture instance holds so far, and returns its new minimum LSN.
    #[track_caller]
    pub fn clean_up(&self, instance: &str) -> Lsn {
        self.wait_for_capture();
        let watermark = self.max_lsn();
        self.clean_up_to(instance, watermark);
        watermark
    }

    /// Removes an instance's changes below `watermark`, which must be a captured commit.
    #[track_caller]
    pub fn clean_up_to(&self, instance: &str, watermark: Lsn) {
        self.exec(format!(
            "EXEC sys.sp_cdc_cleanup_change_table @capture_instance = {}, @low_water_mark = {}, @threshold = 5000",
            literal(instance),
            watermark.literal(),
        ));
    }

    #[track_caller]
    pub fn max_lsn(&self) -> Lsn {
        Lsn::from_cell(&self.value("SELECT sys.fn_cdc_get_max_lsn()")).expect("capture has run")
    }

    /// The commit of the table's newest captured change, in any of its instances.
    #[track_caller]
    pub fn last_change(&self, table: &str) -> Option<Lsn> {
        let instances = self.rows(format!(
            "SELECT capture_instance FROM cdc.change_tables WHERE source_object_id = OBJECT_ID({})",
            literal(&TableName::parse(table).to_string()),
        ));
        assert!(!instances.is_empty(), "{table} is not captured");
        let newest = instances.iter().map(|row| {
            let instance = row["capture_instance"].as_str().expect("a name");
            Lsn::from_cell(&self.value(format!(
                "SELECT MAX([__$start_lsn]) FROM cdc.[{instance}_CT]"
            )))
        });
        newest.max().flatten()
    }

    #[track_caller]
    fn call_for_table(&self, procedure: &str, table: &str, arguments: &str) {
        let name = TableName::parse(table);
        self.exec(format!(
            "EXEC sys.{procedure} @source_schema = {}, @source_name = {}, {arguments}",
            literal(name.schema),
            literal(name.table),
        ));
    }
}

// These methods turn Change Tracking on, and read its versions.
impl Sql {
    /// Turns Change Tracking on for a table, and for the database if it is off.
    #[track_caller]
    pub fn enable_tracking(&self, table: &str) {
        let databases = "SELECT COUNT(*) FROM sys.change_tracking_databases AS t \
                         JOIN sys.databases AS d ON d.database_id = t.database_id \
                         WHERE d.name = DB_NAME()";
        if self.value(databases) == 0 {
            self.exec("ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON");
        }
        let table = TableName::parse(table);
        self.exec(format!("ALTER TABLE {table} ENABLE CHANGE_TRACKING"));
    }

    #[track_caller]
    pub fn is_tracked(&self, table: &str) -> bool {
        self.value(format!(
            "SELECT COUNT(*) FROM sys.change_tracking_tables WHERE object_id = OBJECT_ID({})",
            literal(&TableName::parse(table).to_string()),
        )) == 1
    }

    #[track_caller]
    pub fn current_version(&self) -> i64 {
        let version = self.value("SELECT CHANGE_TRACKING_CURRENT_VERSION()");
        version.as_i64().expect("Change Tracking is on")
    }

    /// The version of the table's newest tracked change.
    #[track_caller]
    pub fn last_version(&self, table: &str) -> Option<i64> {
        let table = TableName::parse(table);
        self.value(format!(
            "SELECT MAX(c.SYS_CHANGE_VERSION) FROM CHANGETABLE(CHANGES {table}, NULL) AS c"
        ))
        .as_i64()
    }
}

// These methods maintain the whole database.
impl Sql {
    #[track_caller]
    pub fn back_up(&self) {
        let database = &self.login.database;
        self.exec(format!(
            "BACKUP DATABASE [{database}] TO DISK = N'{database}.bak' WITH INIT"
        ));
    }

    /// Puts the last [`Sql::back_up`] in the database's place, and closes other sessions.
    /// On the same server and under the same name, CDC stays on.
    #[track_caller]
    pub fn restore(&self) {
        let database = &self.login.database;
        self.exec("USE master");
        self.set_database("SINGLE_USER WITH ROLLBACK IMMEDIATE");
        self.exec(format!(
            "RESTORE DATABASE [{database}] FROM DISK = N'{database}.bak' WITH REPLACE"
        ));
        self.set_database("MULTI_USER");
        self.exec(format!("USE [{database}]"));
    }

    /// `ALTER DATABASE … SET option`, from whichever database the session is in.
    #[track_caller]
    pub fn set_database(&self, option: &str) {
        let database = &self.login.database;
        self.exec(format!("ALTER DATABASE [{database}] SET {option}"));
    }
}

// These methods read a whole table exactly, to compare it with a topic.
impl Sql {
    /// The names of a table's columns, less the computed ones, which CDC cannot capture.
    #[track_caller]
    pub fn columns(&self, table: &str) -> Vec<String> {
        let stored = self
            .catalog(table)
            .into_iter()
            .filter(|column| column["is_computed"] == false);
        stored
            .map(|column| column["name"].as_str().expect("a name").to_owned())
            .collect()
    }

    /// Every row's `columns`. Times keep their declared digits in the columns that are `exact`.
    #[track_caller]
    pub fn table_rows(
        &self,
        table: &str,
        columns: &[&str],
        exact: impl Fn(&str) -> bool,
    ) -> Vec<Row> {
        let catalog = self.catalog(table);
        let selected: Vec<_> = columns
            .iter()
            .map(|&name| {
                let column = catalog.iter().find(|column| column["name"] == name);
                let column = column.unwrap_or_else(|| panic!("{table} has no column {name}"));
                expressions(name, column["type_name"].as_str().expect("a type"))
            })
            .collect();
        let query = format!(
            "SELECT {} FROM {}",
            selected.concat().join(", "),
            TableName::parse(table)
        );
        let rows = self.results(&query).into_iter().map(|row| {
            let mut cells = row.into_iter();
            let values = columns.iter().zip(&selected).map(|(&name, expressions)| {
                let mut next = || cell::to_json(&cells.next().expect("a cell"), exact(name));
                let value = match (next(), (expressions.len() == 2).then(next)) {
                    (Value::Null, _) => Value::Null,
                    (wkb, Some(srid)) => json!({ "wkb": wkb, "srid": srid }),
                    (value, None) => value,
                };
                (name.to_owned(), value)
            });
            values.collect()
        });
        rows.collect()
    }

    #[track_caller]
    fn catalog(&self, table: &str) -> Vec<Row> {
        let columns = self.rows(format!(
            "SELECT c.name, t.name AS type_name, c.is_computed FROM sys.columns AS c \
             JOIN sys.types AS t ON t.user_type_id = c.user_type_id \
             WHERE c.object_id = OBJECT_ID({}) ORDER BY c.column_id",
            literal(&TableName::parse(table).to_string()),
        ));
        assert!(!columns.is_empty(), "there is no table {table}");
        columns
    }
}

/// A T-SQL string literal.
pub fn literal(text: &str) -> String {
    format!("N'{}'", text.replace('\'', "''"))
}

/// What to select for a column, where the driver would misread or round the column itself.
fn expressions(column: &str, type_name: &str) -> Vec<String> {
    let column = format!("[{}]", column.replace(']', "]]"));
    match type_name {
        "money" | "smallmoney" => vec![format!("CAST({column} AS decimal(19, 4))")],
        "char" | "varchar" | "text" | "xml" | "json" => {
            vec![format!("CAST({column} AS nvarchar(max))")]
        }
        "hierarchyid" => vec![format!("{column}.ToString()")],
        "geometry" | "geography" => {
            vec![format!("{column}.STAsBinary()"), format!("{column}.STSrid")]
        }
        _ => vec![column],
    }
}
