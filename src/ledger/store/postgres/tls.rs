//! libpq's `sslmode`, of which the driver knows only whether to encrypt.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::bad;
use crate::{Code, Error, Result, ledger::key_files};

#[derive(Clone)]
pub(super) struct Tls {
    /// The ways to connect, in the order to try them.
    pub attempts: &'static [SslMode],
    pub connector: MakeRustlsConnect,
}

#[derive(Debug)]
struct Verifier {
    /// Without any, every certificate passes.
    trusted: Option<(Vec<CertificateDer<'static>>, RootCertStore)>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Tls {
    /// As in libpq, variables stand in for missing parameters, and a local socket needs no TLS.
    pub fn new(parameters: &BTreeMap<&str, String>, is_local: bool) -> Result<Self> {
        let setting = |name: &str| {
            let variable = || std::env::var(format!("PG{}", name.to_uppercase())).ok();
            parameters.get(name).cloned().or_else(variable).filter(|value| !value.is_empty())
        };
        let mode = setting("sslmode");
        let roots = setting("sslrootcert");
        let uses_system = roots.as_deref() == Some("system");
        let mode = mode.as_deref().unwrap_or(if uses_system { "verify-full" } else { "prefer" });
        let attempts: &[_] = match mode {
            _ if uses_system && mode != "verify-full" => {
                return Err(bad("trusts the system's authorities, which needs sslmode=verify-full"));
            }
            "disable" => &[SslMode::Disable],
            "allow" => &[SslMode::Disable, SslMode::Require],
            // The second attempt is for a server that takes the login only without TLS.
            "prefer" => &[SslMode::Prefer, SslMode::Disable],
            "require" | "verify-ca" | "verify-full" => &[SslMode::Require],
            _ => {
                return Err(bad("has an unknown sslmode")
                    .with_hint("choose disable, allow, prefer, require, verify-ca or verify-full"));
            }
        };
        let attempts = if is_local { &[SslMode::Disable] } else { attempts };
        let trusted = if attempts == [SslMode::Disable] { None } else { trusted(roots, mode)? };
        #[allow(deprecated, reason = "the other provider needs a long C build")]
        let provider = Arc::new(ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { trusted, checks_name: mode == "verify-full", algorithms };
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (setting("sslcert"), setting("sslkey")) {
            (None, None) => config.with_no_client_auth(),
            (Some(chain), Some(key)) => {
                key_files::note(key.as_ref());
                let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable("sslkey", cause))?;
                let config = config.with_client_auth_cert(certificates("sslcert", chain.into())?, key);
                config.map_err(|cause| unusable("sslkey", cause))?
            }
            _ => return Err(bad("needs both sslcert and sslkey, or neither")),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self { attempts, connector: MakeRustlsConnect::new(config) })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some((listed, roots)) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = certificate.try_into()?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // A server that is its own authority is common, and is how rustls reports one.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if listed.contains(certificate) => {}
            verdict => verdict?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// As in libpq, authorities are checked in every mode once there are any.
fn trusted(
    named: Option<String>,
    mode: &str,
) -> Result<Option<(Vec<CertificateDer<'static>>, RootCertStore)>> {
    let usual = || Some(std::env::home_dir()?.join(".postgresql/root.crt")).filter(|path| path.exists());
    let listed = match named.map(PathBuf::from).or_else(usual) {
        Some(path) if path.as_os_str() == "system" => rustls_native_certs::load_native_certs().certs,
        Some(path) => certificates("sslrootcert", path)?,
        None if mode.starts_with("verify-") => {
            return Err(bad("asks to verify the server, and names no authority")
                .with_hint("add sslrootcert=FILE, or sslrootcert=system for a public authority"));
        }
        None => return Ok(None),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(listed.iter().cloned());
    Ok(Some((listed, roots)))
}

fn certificates(parameter: &str, path: PathBuf) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.map_err(|cause| unusable(parameter, cause))?;
    if found.is_empty() { Err(unusable(parameter, "it holds no certificate")) } else { Ok(found) }
}

fn unusable(parameter: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(Code::BadInput, format!("cannot use the file that {parameter} names: {cause}"))
        .with_hint("name a readable file in PEM")
}
