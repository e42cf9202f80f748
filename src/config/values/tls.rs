//! The TLS keys that `[source]` and `[warehouse]` have in common.

use std::path::PathBuf;

use rowtide_core::Result;
use rowtide_sqlserver::{Encryption, Trust};

use super::address::is_loopback;
use super::credentials::certificates;
use super::fields::{not_both, required};

pub struct Tls<'a> {
    pub section: &'static str,
    pub encrypt: bool,
    pub strict_tls: bool,
    pub ca_file: &'a Option<PathBuf>,
    pub certificate_name: &'a Option<String>,
    pub trust_server_certificate: bool,
}

impl Tls<'_> {
    pub fn encryption(&self) -> Result<Encryption> {
        let off = (&*self.key("encrypt = false"), !self.encrypt);
        not_both((&self.key("strict_tls"), self.strict_tls), off)?;
        not_both((&self.key("ca_file"), self.ca_file.is_some()), off)?;
        Ok(match (self.strict_tls, self.encrypt) {
            (true, _) => Encryption::Strict,
            (false, true) => Encryption::Required,
            (false, false) => Encryption::Off,
        })
    }

    pub fn trust(&self) -> Result<Trust> {
        let trusts_any = self.trust_server_certificate;
        for (key, is_set) in [
            ("strict_tls", self.strict_tls),
            ("ca_file", self.ca_file.is_some()),
            ("certificate_name", self.certificate_name.is_some()),
        ] {
            not_both(
                (&self.key(key), is_set),
                (&self.key("trust_server_certificate"), trusts_any),
            )?;
        }
        if trusts_any {
            return Ok(Trust::Any);
        }
        // OpenSSL checks no name at all when it is given an empty one.
        if let Some(name) = self.certificate_name {
            required(&self.key("certificate_name"), name)?;
        }
        Ok(Trust::Verified {
            ca: certificates(&self.key("ca_file"), self.ca_file)?,
            name: self.certificate_name.clone(),
        })
    }

    /// Describes the setting, if any, that exposes the login to the network.
    pub fn insecure_setting(&self, host: &str) -> Option<String> {
        match (
            is_loopback(host),
            self.encrypt,
            self.trust_server_certificate,
        ) {
            (false, false, _) => Some(self.key("encrypt is off")),
            (false, _, true) => Some(self.key("trust_server_certificate is on")),
            _ => None,
        }
    }

    fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.section)
    }
}
