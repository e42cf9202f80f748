//! Maintenance of the whole database.

use super::Sql;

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
