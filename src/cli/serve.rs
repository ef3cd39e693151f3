//! `icewright serve`.

use std::net::SocketAddr;

use clap::Args;

use super::{Place, stop_signal};
use crate::error::Result;
use crate::procedure::Services;
use crate::server::{Server, create_admin};
use crate::session::ADMIN;

const PASSWORD_VARIABLE: &str = "ICEWRIGHT_ADMIN_PASSWORD";

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    place: Place,
    /// The address to listen on [default: 127.0.0.1:5433]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
}

impl Serve {
    pub async fn run(self) -> Result<bool> {
        let (config, stop) = (self.place.load()?, stop_signal()?);
        let services = Services::open(&config).await?;
        let server = Server::bind(services.clone(), &config, self.listen.as_ref().unwrap_or(&config.listen)).await?;
        if let Some(password) = create_admin(&services.state, chosen_password()).await? {
            println!("The password of {ADMIN} is shown only this once: {password}");
        }
        println!("Icewright is ready. Connect with:\n  {}", psql_command(server.address()?, &services));
        server.serve(stop).await;
        Ok(true)
    }
}

pub fn chosen_password() -> Option<String> {
    std::env::var(PASSWORD_VARIABLE).ok().filter(|password| !password.is_empty())
}

pub fn psql_command(address: SocketAddr, services: &Services) -> String {
    let host = if address.ip().is_unspecified() { "localhost".to_owned() } else { address.ip().to_string() };
    format!("psql -h {host} -p {} -U {ADMIN} -d {}", address.port(), services.sources.default_source().config.catalog)
}
