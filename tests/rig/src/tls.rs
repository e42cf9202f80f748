//! A certificate authority that lasts as long as one scenario.

use anyhow::Result;
use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::symm::Cipher;
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};

/// The address of every server in the rig.
pub const LOOPBACK: &str = "127.0.0.1";
/// A name that no server has. It is put in certificates, and never looked up.
pub const OTHER_NAME: &str = "other.invalid";

pub struct Authority {
    certificate: X509,
    key: PKey<Private>,
}

/// A certificate and its key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn create() -> Self {
        let name = format!("CA {:08x}", rand::random::<u32>());
        let (certificate, key) = sign(&name, None).expect("a CA");
        Self { certificate, key }
    }

    pub fn pem(&self) -> String {
        text(self.certificate.to_pem())
    }

    /// `name` is a host name or an IP address.
    pub fn issue(&self, name: &str) -> Identity {
        let (certificate, key) = sign(name, Some(self)).expect("a certificate");
        Identity {
            certificate: text(certificate.to_pem()),
            key: text(key.private_key_to_pem_pkcs8()),
        }
    }
}

impl Identity {
    pub fn encrypted_key(&self, password: &str) -> String {
        let key = PKey::private_key_from_pem(self.key.as_bytes()).expect("a key");
        text(key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_256_cbc(), password.as_bytes()))
    }
}

fn text(pem: Result<Vec<u8>, openssl::error::ErrorStack>) -> String {
    String::from_utf8(pem.expect("PEM")).expect("ASCII")
}

/// Without an issuer, the certificate is a CA's and signs itself.
fn sign(name: &str, issuer: Option<&Authority>) -> Result<(X509, PKey<Private>)> {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
    let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
    let mut subject = X509Name::builder()?;
    subject.append_entry_by_nid(Nid::COMMONNAME, name)?;
    let subject = subject.build();
    let serial = BigNum::from_u32(rand::random())?.to_asn1_integer()?;
    let from = Asn1Time::from_unix(chrono::Utc::now().timestamp() - 3600)?;
    let until = Asn1Time::days_from_now(2)?;

    let mut certificate = X509::builder()?;
    certificate.set_version(2)?;
    certificate.set_serial_number(&serial)?;
    certificate.set_subject_name(&subject)?;
    certificate.set_not_before(&from)?;
    certificate.set_not_after(&until)?;
    certificate.set_pubkey(&key)?;
    let extension = match issuer {
        None => {
            certificate.set_issuer_name(&subject)?;
            BasicConstraints::new().critical().ca().build()?
        }
        Some(issuer) => {
            certificate.set_issuer_name(issuer.certificate.subject_name())?;
            let mut names = SubjectAlternativeName::new();
            match name.parse::<std::net::IpAddr>() {
                Ok(_) => names.ip(name),
                Err(_) => names.dns(name),
            };
            names.build(&certificate.x509v3_context(Some(&issuer.certificate), None))?
        }
    };
    certificate.append_extension(extension)?;
    let signer = issuer.map_or(&key, |issuer| &issuer.key);
    certificate.sign(signer, MessageDigest::sha256())?;
    Ok((certificate.build(), key))
}
