//! TLS with the meanings that libpq gives to `sslmode`.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::settings::{Settings, SslMode};
use crate::model::{Error, Result, failure};

#[derive(Debug)]
struct Verifier {
    /// None if any certificate will do.
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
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
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all)?;
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl From<rustls::Error> for Error {
    fn from(error: rustls::Error) -> Self {
        failure!("TLS: {error}")
    }
}

fn read_pem<T: PemObject>(path: &std::path::Path) -> Result<Vec<T>> {
    let items = T::pem_file_iter(path).and_then(Iterator::collect);
    items.map_err(|error| failure!("cannot read {}: {error}", path.display()))
}

fn roots(settings: &Settings) -> Result<Option<RootCertStore>> {
    let certificates = match settings.file("sslrootcert", ".postgresql/root.crt") {
        _ if settings.ssl_mode < SslMode::Require => return Ok(None),
        Some(path) if path.as_os_str() == "system" => rustls_native_certs::load_native_certs().certs,
        Some(path) => read_pem(&path)?,
        None if settings.ssl_mode == SslMode::Require => return Ok(None),
        None => {
            return Err(failure!("there is no root certificate to verify the server with")
                .with_hint("add sslrootcert=FILE or sslrootcert=system to the URL"));
        }
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Ok(Some(roots))
}

pub(super) fn client(settings: &Settings) -> Result<ClientConnection> {
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, but builds with nothing but a C compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = Verifier {
        roots: roots(settings)?,
        // Anyone can get a certificate from the system's authorities, so only the name proves anything.
        checks_name: settings.ssl_mode == SslMode::VerifyFull || settings.url.get("sslrootcert") == Some("system"),
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match settings
        .file("sslcert", ".postgresql/postgresql.crt")
        .zip(settings.file("sslkey", ".postgresql/postgresql.key"))
    {
        Some((certificate, key)) => {
            let key =
                read_pem::<PrivateKeyDer>(&key)?.pop().ok_or_else(|| failure!("{} holds no key", key.display()))?;
            builder.with_client_auth_cert(read_pem(&certificate)?, key)?
        }
        None => builder.with_no_client_auth(),
    };
    let name = ServerName::try_from(settings.host.clone())
        .map_err(|_| failure!("\"{}\" is not a host name", settings.host))?;
    Ok(ClientConnection::new(Arc::new(config), name)?)
}
