//! HTTP requests to a Hugging Face hub: authentication, redirects, retries, resumed downloads and checksums.

use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use groundcap_fs::AtomicFile;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use ring::digest;
use ureq::http::{HeaderMap, Method, Request, Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use super::{Settings, parse_commit, parse_hex_digest};

/// Timeout of a response body. RoBERTa downloads within this time at 0.3 MB/s.
const BODY_TIMEOUT: Duration = Duration::from_mins(30);
const MAX_RETRIES: u32 = 5;
/// The hub's rate limits have windows of five minutes.
const MAX_RETRY_DELAY: Duration = Duration::from_mins(5);
const MAX_REDIRECTS: usize = 10;
const RETRIED_STATUS_CODES: [u16; 6] = [408, 429, 500, 502, 503, 504];

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error("cache miss, and HF_HUB_OFFLINE is set")]
    Offline,
    #[error("the proxy URL in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is invalid")]
    InvalidProxy,
    #[error("{url}: {cause}")]
    Transport { url: String, cause: ureq::Error },
    #[error("{url}: HTTP {status}")]
    Status { url: String, status: StatusCode },
    #[error("{url}: HTTP {status}; check the model name, and that HF_TOKEN or the saved token is valid for it")]
    Unauthorized { url: String, status: StatusCode },
    #[error("{0}: more than {MAX_REDIRECTS} redirects")]
    TooManyRedirects(String),
    #[error("{0}: the response has no X-Repo-Commit header, so the server is not a Hugging Face hub")]
    MissingCommit(String),
    #[error("{url}: the SHA-256 of the download is {actual}, expected {expected}")]
    Checksum { url: String, actual: String, expected: String },
    #[error(transparent)]
    Write(#[from] groundcap_fs::Error),
}

pub struct Client<'a> {
    settings: &'a Settings,
    agent: Agent,
}

/// The metadata that the hub sends before it redirects to its CDN.
#[derive(Default)]
struct FileMetadata {
    commit: Option<String>,
    sha256: Option<String>,
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings) -> Result<Self, DownloadError> {
        if settings.is_offline {
            return Err(DownloadError::Offline);
        }
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, which model downloads do not need")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let proxy = settings.proxy.as_deref().map(|url| create_proxy(url, &settings.no_proxy)).transpose();
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(proxy.map_err(|_| DownloadError::InvalidProxy)?)
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(settings.response_timeout))
            .timeout_connect(Some(settings.response_timeout))
            .timeout_recv_response(Some(settings.response_timeout))
            .timeout_recv_body(Some(BODY_TIMEOUT));
        Ok(Self { settings, agent: config.build().into() })
    }

    /// Returns the commit hash that the revision in `url` resolves to.
    pub fn fetch_commit(&self, url: &str) -> Result<String, DownloadError> {
        let (_, metadata) = self.send_with_retries(&Method::HEAD, url, 0)?;
        metadata.commit.ok_or_else(|| DownloadError::MissingCommit(url.into()))
    }

    /// Downloads `url` to `path` atomically, and resumes the transfer if it is interrupted.
    pub fn download_file(&self, url: &str, path: &Path, title: &str) -> Result<(), DownloadError> {
        let (mut file, mut hasher) = (AtomicFile::create(path)?, digest::Context::new(&digest::SHA256));
        let (response, metadata) = self.send_with_retries(&Method::GET, url, 0)?;
        let progress = create_progress_bar(title, response.body().content_length().unwrap_or(0));
        let mut reader: Box<dyn Read> = Box::new(response.into_body().into_reader());
        let (mut buffer, mut offset, mut retry_count) = (vec![0; 1 << 16], 0, 0);
        loop {
            match reader.read(&mut buffer) {
                Ok(0) => break,
                Ok(length) => {
                    let chunk = &buffer[..length];
                    file.write_all(chunk).map_err(|cause| groundcap_fs::Error { path: path.into(), cause })?;
                    hasher.update(chunk);
                    offset += length as u64;
                    progress.set_position(offset);
                }
                Err(cause) if retry_count == MAX_RETRIES => return Err(create_transport_error(url, cause)),
                Err(cause) => {
                    self.wait_before_retry(url, &cause, retry_count, None);
                    retry_count += 1;
                    reader = Box::new(self.open_at_offset(url, offset)?);
                }
            }
        }
        let actual: String = hasher.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        match metadata.sha256 {
            Some(expected) if expected != actual => Err(DownloadError::Checksum { url: url.into(), actual, expected }),
            _ => Ok(file.commit()?),
        }
    }

    fn open_at_offset(&self, url: &str, offset: u64) -> Result<impl Read + use<>, DownloadError> {
        let (response, _) = self.send_with_retries(&Method::GET, url, offset)?;
        // A server may ignore the Range header and send the whole file.
        let skipped_length = if response.status() == StatusCode::PARTIAL_CONTENT { 0 } else { offset };
        let mut reader = response.into_body().into_reader();
        io::copy(&mut reader.by_ref().take(skipped_length), &mut io::sink())
            .map_err(|cause| create_transport_error(url, cause))?;
        Ok(reader)
    }

    /// Retries on rate limits and server errors. A failed connection is not retried, so an offline robot fails quickly.
    fn send_with_retries(
        &self,
        method: &Method,
        url: &str,
        offset: u64,
    ) -> Result<(Response<Body>, FileMetadata), DownloadError> {
        let mut retry_count = 0;
        loop {
            let (response, metadata) = self.send_with_redirects(method, url, offset)?;
            match response.status() {
                status if status.is_success() => return Ok((response, metadata)),
                status if RETRIED_STATUS_CODES.contains(&status.as_u16()) && retry_count < MAX_RETRIES => {
                    self.wait_before_retry(url, &status, retry_count, parse_retry_delay(response.headers()));
                    retry_count += 1;
                }
                status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                    return Err(DownloadError::Unauthorized { url: url.into(), status });
                }
                status => return Err(DownloadError::Status { url: url.into(), status }),
            }
        }
    }

    /// Follows redirects manually, because `ureq` discards their headers. The token is sent only to the endpoint's
    /// origin.
    fn send_with_redirects(
        &self,
        method: &Method,
        url: &str,
        offset: u64,
    ) -> Result<(Response<Body>, FileMetadata), DownloadError> {
        let (mut location, mut metadata) = (url.to_owned(), FileMetadata::default());
        for _ in 0..=MAX_REDIRECTS {
            let is_hub = get_origin(&location) == get_origin(&self.settings.endpoint);
            let mut request = Request::builder().method(method).uri(&location);
            if let Some(token) = self.settings.token.as_ref().filter(|_| is_hub) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if offset > 0 {
                request = request.header("range", format!("bytes={offset}-"));
            }
            let response = (request.body(()).map_err(ureq::Error::from))
                .and_then(|request| self.agent.run(request))
                .map_err(|cause| create_transport_error(url, cause))?;
            let headers = response.headers();
            metadata.commit = metadata.commit.or_else(|| parse_commit(get_header(headers, "x-repo-commit")?));
            // The ETag of a Git LFS file is its SHA-256. The CDN's own ETag is not.
            let etag = get_header(headers, "x-linked-etag")
                .or_else(|| get_header(headers, "etag").filter(|_| headers.contains_key("x-repo-commit")));
            metadata.sha256 = metadata.sha256.or_else(|| parse_hex_digest(etag?.trim_matches('"'), 64));
            match get_header(headers, "location").filter(|_| response.status().is_redirection()) {
                Some(target) => location = resolve_redirect(&location, target),
                None => return Ok((response, metadata)),
            }
        }
        Err(DownloadError::TooManyRedirects(url.into()))
    }

    fn wait_before_retry(&self, url: &str, cause: &dyn std::fmt::Display, retry_count: u32, delay: Option<Duration>) {
        let delay = delay.unwrap_or(self.settings.retry_delay * (1 << retry_count)).min(MAX_RETRY_DELAY);
        eprintln!("{url}: {cause}; retry {} of {MAX_RETRIES} in {delay:?}", retry_count + 1);
        std::thread::sleep(delay);
    }
}

fn create_transport_error(url: &str, cause: impl Into<ureq::Error>) -> DownloadError {
    DownloadError::Transport { url: url.into(), cause: cause.into() }
}

/// `Proxy::new` parses a URL but takes no bypass list, so its parts are passed to the builder.
fn create_proxy(url: &str, no_proxy: &str) -> Result<Proxy, ureq::Error> {
    let parsed = Proxy::new(url)?;
    let mut builder = Proxy::builder(parsed.protocol()).host(parsed.host()).port(parsed.port());
    if let Some(username) = parsed.username() {
        builder = builder.username(username);
    }
    if let Some(password) = parsed.password() {
        builder = builder.password(password);
    }
    for host in no_proxy.split(',').map(str::trim).filter(|host| !host.is_empty()) {
        builder = builder.no_proxy(host);
    }
    builder.build()
}

fn create_progress_bar(title: &str, size: u64) -> ProgressBar {
    if !io::stderr().is_terminal() {
        eprintln!("downloading {title} ({})", HumanBytes(size));
    }
    let style = ProgressStyle::with_template("downloading {msg} {wide_bar} {bytes}/{total_bytes} {eta}");
    ProgressBar::new(size).with_style(style.expect("the template is valid")).with_message(title.to_owned())
}

fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Reads `Retry-After: SECONDS`, or the reset time in the hub's `RateLimit: "resolvers";r=0;t=SECONDS`.
fn parse_retry_delay(headers: &HeaderMap) -> Option<Duration> {
    let seconds = get_header(headers, "retry-after")
        .or_else(|| get_header(headers, "ratelimit")?.split(';').find_map(|part| part.trim().strip_prefix("t=")))?;
    seconds.parse().ok().map(Duration::from_secs)
}

/// Returns the scheme, host and port of an absolute URL.
fn get_origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(index, _)| &url[..index])
}

/// Resolves the `Location` header `target` against the absolute URL `base`.
fn resolve_redirect(base: &str, target: &str) -> String {
    let prefix = match target {
        _ if target.starts_with("https://") || target.starts_with("http://") => "",
        _ if target.starts_with("//") => base.split('/').next().unwrap_or_default(),
        _ if target.starts_with('/') => get_origin(base),
        _ => base.trim_end_matches(|character| character != '/'),
    };
    format!("{prefix}{target}")
}
