//! The environment variables of `huggingface_hub`.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

const DEFAULT_RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Settings {
    pub cache_directory: PathBuf,
    /// The hub's base URL, without a trailing slash.
    pub endpoint: String,
    pub is_offline: bool,
    pub token: Option<String>,
    /// The proxy URL for the endpoint's scheme.
    pub proxy: Option<String>,
    /// Comma-separated hosts that bypass the proxy.
    pub no_proxy: String,
    pub response_timeout: Duration,
    /// The delay before the first retry, which doubles with each further retry.
    pub retry_delay: Duration,
}

impl Settings {
    pub fn from_environment() -> Self {
        Self::from_variables(|name| env::var(name).ok())
    }

    pub fn from_variables(get_variable: impl Fn(&str) -> Option<String>) -> Self {
        let get_first = |names: &[&str]| {
            names.iter().find_map(|name| Some(get_variable(name)?.trim().to_owned()).filter(|value| !value.is_empty()))
        };
        let user_home = env::home_dir().unwrap_or_default();
        let get_path = |names: &[&str]| {
            get_first(names)
                .map(|path| path.strip_prefix("~/").map_or(PathBuf::from(&path), |rest| user_home.join(rest)))
        };
        let is_enabled = |names: &[&str]| {
            get_first(names).is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
        };

        let user_cache = get_path(&["XDG_CACHE_HOME"]).unwrap_or_else(|| user_home.join(".cache"));
        let hub_home = get_path(&["HF_HOME"]).unwrap_or_else(|| user_cache.join("huggingface"));
        let endpoint = get_first(&["HF_ENDPOINT"]).unwrap_or_else(|| "https://huggingface.co".into());
        let token = get_first(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(|| {
            let path = get_path(&["HF_TOKEN_PATH"]).unwrap_or_else(|| hub_home.join("token"));
            Some(fs::read_to_string(path).ok()?.trim().to_owned())
        });
        // As in curl and Python, the variable for the scheme takes precedence over ALL_PROXY.
        let proxy_variables =
            if endpoint.starts_with("http:") { ["http_proxy", "HTTP_PROXY"] } else { ["https_proxy", "HTTPS_PROXY"] };
        let timeout_seconds = get_first(&["HF_HUB_DOWNLOAD_TIMEOUT"]).and_then(|value| value.parse::<u32>().ok());
        Self {
            cache_directory: get_path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"])
                .unwrap_or_else(|| hub_home.join("hub")),
            endpoint: endpoint.trim_end_matches('/').into(),
            is_offline: is_enabled(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]),
            token: token.filter(|token| !token.is_empty() && !is_enabled(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"])),
            proxy: get_first(&proxy_variables).or_else(|| get_first(&["all_proxy", "ALL_PROXY"])),
            no_proxy: get_first(&["no_proxy", "NO_PROXY"]).unwrap_or_default(),
            response_timeout: timeout_seconds
                .map_or(DEFAULT_RESPONSE_TIMEOUT, |seconds| Duration::from_secs(seconds.into())),
            retry_delay: Duration::from_secs(1),
        }
    }
}
