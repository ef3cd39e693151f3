//! The start of a connection: a cancel request, or a login by SCRAM-SHA-256.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use pgwire::api::auth::sasl::SCRAM_SHA_256_METHOD;
use pgwire::api::auth::sasl::scram::{ScramServerAuth, gen_salted_password};
use pgwire::api::auth::{Password, protocol_negotiation};
use pgwire::api::{ClientInfo, PgWireConnectionState};
use pgwire::messages::startup::{Authentication, PasswordMessageFamily, Startup};
use pgwire::messages::{PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend};
use rand::distr::{Alphanumeric, SampleString};

use super::Shared;
use super::wire::{Wire, protocol_error};
use crate::error::{Result, err};
use crate::job::lock;
use crate::session::Session;
use crate::state::{State, User};

pub const ADMIN: &str = "admin";
const ITERATIONS: u32 = 4096;
const GENERATED_CHARS: usize = 24;

/// Creates the administrator, unless there is one. Returns the password if it had to be generated.
pub async fn create_admin(state: &State, password: Option<String>) -> Result<Option<String>> {
    if state.user(ADMIN).await?.is_some() {
        return Ok(None);
    }
    let generated = password.is_none().then(|| Alphanumeric.sample_string(&mut rand::rng(), GENERATED_CHARS));
    let (password, salt) = (password.or(generated.clone()).unwrap_or_default(), rand::random::<[u8; 16]>().to_vec());
    let salted_password = gen_salted_password(&password, &salt, ITERATIONS as usize);
    let created = state
        .create_user(&User { name: ADMIN.to_owned(), salt, salted_password, iterations: ITERATIONS, admin: true })
        .await?;
    Ok(generated.filter(|_| created))
}

/// None if the connection only carried a cancel request.
pub async fn start(shared: &Shared, wire: &mut Wire) -> Result<Option<Session>> {
    let startup = match wire.receive().await? {
        Frontend::Startup(startup) => startup,
        Frontend::CancelRequest(request) => {
            let statements = lock(&shared.statements);
            request
                .secret_key
                .as_i32()
                .and_then(|secret| statements.get(&(request.pid, secret)))
                .inspect(|statement| statement.cancel());
            return Ok(None);
        }
        _ => return Err(err!(Protocol, "a connection starts with a startup message")),
    };
    protocol_negotiation(&mut wire.socket, &startup).await.map_err(protocol_error)?;
    wire.socket.set_state(PgWireConnectionState::AuthenticationInProgress);
    let user = authenticate(&shared.services.state, wire, &startup).await?;
    wire.socket.set_state(PgWireConnectionState::ReadyForQuery);

    let database = startup.parameters.get("database").unwrap_or(&user.name);
    let mut session = Session::new(&shared.services, &user.name, user.admin, database)?;
    session.settings.start_with(&startup.parameters)?;
    Ok(Some(session))
}

async fn authenticate(state: &State, wire: &mut Wire, startup: &Startup) -> Result<User> {
    let name = startup.parameters.get("user").map_or("", String::as_str);
    let user = state.user(name).await?.unwrap_or_else(|| nobody(name));
    let mut scram = ScramServerAuth::new();
    scram.set_iterations(user.iterations as usize);

    let first = ask(wire, Authentication::SASL(vec![SCRAM_SHA_256_METHOD.to_owned()])).await?;
    let first = first.into_sasl_initial_response().map_err(protocol_error)?.data.unwrap_or_default();
    let password = Password::new(Some(user.salt.clone()), user.salted_password.clone());
    let (challenge, scram) = scram.on_client_first_message(&first, password).map_err(protocol_error)?;
    let proof = ask(wire, Authentication::SASLContinue(challenge.into()))
        .await?
        .into_sasl_response()
        .map_err(protocol_error)?;
    let signature = scram.on_client_final_message(&proof.data);
    let signature = signature.map_err(|_| err!(BadPassword, "password authentication failed for user {name:?}"))?;
    wire.send(Backend::Authentication(Authentication::SASLFinal(signature.into()))).await?;
    wire.send(Backend::Authentication(Authentication::Ok)).await?;
    Ok(user)
}

/// Stands in for a user who does not exist, so that a login does not tell which names do.
fn nobody(name: &str) -> User {
    static SALTS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let salt = [0, 1].map(|half| SALTS.hash_one((name, half)).to_le_bytes()).concat();
    User {
        name: name.to_owned(),
        salt,
        salted_password: rand::random::<[u8; 32]>().to_vec(),
        iterations: ITERATIONS,
        admin: false,
    }
}

async fn ask(wire: &mut Wire, request: Authentication) -> Result<PasswordMessageFamily> {
    wire.send(Backend::Authentication(request)).await?;
    wire.flush().await?;
    match wire.receive().await? {
        Frontend::PasswordMessageFamily(reply) => Ok(reply),
        _ => Err(err!(Protocol, "the client did not answer the login's challenge")),
    }
}
