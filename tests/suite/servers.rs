//! A PostgreSQL and a MariaDB server of the tests' own, on loopback, with TLS. They stop when the tests end.

use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use syncql::Session;

pub struct Server {
    pub port: u16,
    /// Holds the socket, and `ca.pem`, which signed the certificate for `localhost`.
    pub folder: PathBuf,
    url: String,
    /// Takes commands on its standard input, and stops the server when that closes, however the tests end.
    keeper: Child,
}

impl Server {
    fn tell_keeper(&self, command: &str) {
        writeln!(self.keeper.stdin.as_ref().unwrap(), "{command}").unwrap();
        wait_until(|| std::fs::remove_file(self.folder.join("done")).is_ok());
    }

    /// Kills the server, and waits until it has recovered.
    pub fn restart(&self) {
        self.tell_keeper("stop; serve");
        self.wait_for_answer();
    }

    /// Until the next restart, the server cannot write past this place in any file.
    pub fn limit_files(&self, bytes: usize) {
        self.tell_keeper(&format!("$as prlimit --pid $! --fsize={bytes}"));
    }

    fn wait_for_answer(&self) {
        let deadline = Instant::now() + Duration::from_secs(90);
        let ask = format!("attach '{}' as s; execute $$ select 1 $$ on s", self.url);
        while let Err(error) = Session::default().execute(&ask) {
            let log = String::from_utf8_lossy(&std::fs::read(self.folder.join("log")).unwrap()).into_owned();
            assert!(
                Instant::now() < deadline && !log.contains(": not found"),
                "the server did not start; `make test` installs it\n{error}\n{log}"
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// The address of a new, empty database.
    pub fn new_database(&self) -> String {
        let name = format!("d{:016x}", fastrand::u64(..));
        let create = format!("attach '{}' as s; execute $$ create database {name} $$ on s", self.url);
        Session::default().execute(&create).unwrap();
        format!("{}/{name}", self.url.rsplit_once('/').unwrap().0)
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "this did not come about");
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub fn listening(command: &mut Command, port: u16) -> Running {
    let mut server = Running(command.stdout(Stdio::null()).spawn().expect("`make test` installs this"));
    wait_until(|| {
        assert!(server.0.try_wait().unwrap().is_none(), "the server did not start; `make test` installs it");
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    server
}

pub fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(DnType::CommonName, "syncql tests");
    CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

pub fn write_certificates(folder: &Path) {
    let (authority, key) = (authority(), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    for (name, pem) in [("ca.pem", authority.pem()), ("cert.pem", certificate.pem()), ("key.pem", key.serialize_pem())]
    {
        std::fs::write(folder.join(name), pem).unwrap();
    }
}

/// `setup` and `serve` run in the server's folder, as `user` if the tests run as root.
fn start(user: &str, setup: &str, serve: &str, signal: &str, url: fn(u16) -> String) -> Server {
    let (folder, port) = (tempfile::Builder::new().prefix("syncql-server-").tempdir().unwrap().keep(), free_port());
    write_certificates(&folder);
    let script = format!(
        r#"PATH=$PATH:/usr/sbin:$(ls -d /usr/lib/postgresql/*/bin | sort -V | tail -1); port={port}; chmod 600 key.pem
        if [ "$(id -u)" = 0 ]; then chown -R {user} .; as="setpriv --reuid {user} --regid {user} --clear-groups"; fi
        {setup}
        serve() {{ $as {serve} & }}
        stop() {{ kill -{signal} $!; wait; }}
        trap '' XFSZ; serve
        while read -r command; do eval "$command"; touch done; done
        stop; rm -rf "$PWD""#
    );
    let log = std::fs::File::create(folder.join("log")).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", &script]).current_dir(&folder).stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
    let server = Server { port, url: url(port), keeper: shell.spawn().unwrap(), folder };
    server.wait_for_answer();
    server
}

/// `postgres` needs no password; the role `guarded` does, and `encrypted` needs TLS.
pub fn postgres() -> &'static Server {
    static SERVER: OnceLock<Server> = OnceLock::new();
    SERVER.get_or_init(new_postgres)
}

/// For a test that does harm to its server.
pub fn new_postgres() -> Server {
    let setup = r#"$as initdb -D data -U postgres -E UTF8 --locale=C --no-sync -A trust
            printf 'local all all trust\nhost all guarded all scram-sha-256\nhostnossl all encrypted all reject\nhost all all all trust\n' > data/pg_hba.conf"#;
    let serve = r#"postgres -D data -h 127.0.0.1 -p $port -k "$PWD" -F -c timezone=Asia/Tokyo -c ssl=on -c ssl_cert_file="$PWD/cert.pem" -c ssl_key_file="$PWD/key.pem""#;
    start("postgres", setup, serve, "QUIT", |port| format!("postgres://postgres@127.0.0.1:{port}/postgres"))
}

/// Lax by default and with small packets, as a server may well be.
pub fn mariadb() -> &'static Server {
    static SERVER: OnceLock<Server> = OnceLock::new();
    SERVER.get_or_init(new_mariadb)
}

/// A server that starts removes the temporary tables in its `TMPDIR`, and another that shared it would crash.
pub fn new_mariadb() -> Server {
    let setup = r#"export TMPDIR="$PWD"
            $as mariadb-install-db --no-defaults --datadir="$PWD/data" --auth-root-authentication-method=normal --skip-test-db"#;
    let serve = r#"mariadbd --no-defaults --datadir="$PWD/data" --bind-address=127.0.0.1 --port=$port --socket="$PWD/socket" --skip-name-resolve \
            --sql-mode= --default-time-zone=+09:00 --max-allowed-packet=256K --innodb-flush-log-at-trx-commit=2 --character-set-server=utf8mb4 \
            --ssl-cert="$PWD/cert.pem" --ssl-key="$PWD/key.pem""#;
    start("mysql", setup, serve, "KILL", |port| format!("mysql://root@127.0.0.1:{port}/mysql"))
}
