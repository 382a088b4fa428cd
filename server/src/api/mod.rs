//! The REST API: its routes, its authentication and its OpenAPI document.

mod access;
mod cookies;
mod extract;
mod files;
mod guard;
mod health;
mod inventory;
mod nodes;
mod parse_errors;
pub mod peers;
mod progress;
mod prometheus;
mod relay;
mod runs;
mod schedules;
mod secrets;
mod sessions;
mod single_sign_on;
mod streams;
mod system;
mod tokens;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, routing};
use dialhome_shared::api::ErrorBody;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::service::{Caller, Error, Services};

type Shared = State<Arc<Services>>;
type By = axum::Extension<Caller>;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "dialhome", version = "1", description = "Routes and fields are only ever added within a version."),
    components(schemas(ErrorBody)),
    security(("api_key" = []))
)]
struct Document;

fn public() -> OpenApiRouter<Arc<Services>> {
    OpenApiRouter::new()
        .routes(routes!(system::health))
        .routes(routes!(files::download_agent))
}

fn signing_in() -> OpenApiRouter<Arc<Services>> {
    OpenApiRouter::new()
        .routes(routes!(sessions::sign_in))
        .routes(routes!(single_sign_on::sign_in_methods))
        .routes(routes!(single_sign_on::start_sign_on))
        .routes(routes!(single_sign_on::finish_sign_on))
        .routes(routes!(single_sign_on::fetch_key))
}

fn guarded() -> OpenApiRouter<Arc<Services>> {
    OpenApiRouter::new()
        .routes(routes!(system::info))
        .routes(routes!(system::list_refusals))
        .routes(routes!(tokens::list_tokens, tokens::create_token))
        .routes(routes!(tokens::get_token))
        .routes(routes!(tokens::revoke_token))
        .routes(routes!(nodes::list_nodes))
        .routes(routes!(
            nodes::get_node,
            nodes::change_node,
            nodes::remove_node
        ))
        .routes(routes!(nodes::approve_node))
        .routes(routes!(nodes::revoke_node))
        .routes(routes!(nodes::retire_node))
        .routes(routes!(nodes::rotate_node_key))
        .routes(routes!(streams::open_stream))
        .routes(routes!(access::whoami))
        .routes(routes!(access::list_operators, access::create_operator))
        .routes(routes!(access::revoke_operator))
        .routes(routes!(access::list_audit))
        .routes(routes!(sessions::create_link))
        .routes(routes!(sessions::sign_out))
        .routes(routes!(tokens::create_boot_document))
        .routes(routes!(health::list_metrics))
        .routes(routes!(health::list_summaries))
        .routes(routes!(health::overview))
        .routes(routes!(health::reach))
        .routes(routes!(health::drift_overview))
        .routes(routes!(runs::list_past_steps))
        .routes(routes!(health::list_step_metrics))
        .routes(routes!(health::explain_server))
        .routes(routes!(health::explain_node))
        .routes(routes!(health::explain_run))
        .routes(routes!(inventory::list_inventory))
        .routes(routes!(inventory::get_timeline))
        .routes(routes!(prometheus::scrape))
        .routes(routes!(files::get_blob, files::put_blob))
        .routes(routes!(runs::list_runs, runs::create_run))
        .routes(routes!(runs::get_run))
        .routes(routes!(progress::get_progress))
        .routes(routes!(progress::get_command))
        .routes(routes!(runs::cancel_run))
        .routes(routes!(runs::retry_run))
        .routes(routes!(runs::list_steps))
        .routes(routes!(runs::list_output))
        .routes(routes!(runs::follow_run))
        .routes(routes!(runs::report_reading))
        .routes(routes!(
            schedules::list_schedules,
            schedules::create_schedule
        ))
        .routes(routes!(schedules::remove_schedules))
        .routes(routes!(files::get_upload))
        .routes(routes!(files::list_fetched))
        .routes(routes!(files::read_fetched))
        .routes(routes!(secrets::list_outputs))
        .routes(routes!(secrets::list_secrets))
        .routes(routes!(secrets::set_secret, secrets::remove_secret))
        .routes(routes!(secrets::reveal_secret))
}

/// What machines need, for a port that does not serve the API.
pub fn router_for_machines(services: Arc<Services>) -> Router {
    let elsewhere = "this port is for agents; the API is at the server's `api_listen`";
    Router::from(public())
        .fallback(async || Error::NotFound(elsewhere.to_owned()))
        .with_state(services)
}

pub fn router(services: Arc<Services>) -> Router {
    // JSON can take six bytes to write one, and a plan comes with its variables.
    let body_limit = (services.settings.limits.plan_text.0 as usize)
        .saturating_mul(6)
        .saturating_add(1 << 20);
    let guarded = Router::from(guarded()).route_layer(middleware::from_fn_with_state(
        Arc::clone(&services),
        guard::guard,
    ));
    let document = openapi_json();
    guarded
        .merge(public())
        .merge(Router::from(signing_in()).layer(DefaultBodyLimit::max(4 << 10)))
        .route(
            "/v1/openapi.json",
            routing::get(async move || ([(header::CONTENT_TYPE, "application/json")], document)),
        )
        .fallback(async || {
            Error::NotFound("there is no such route; /v1/openapi.json lists them".to_owned())
        })
        .method_not_allowed_fallback(async || {
            (
                StatusCode::METHOD_NOT_ALLOWED,
                Error::BadRequest("this route does not take that method".to_owned()),
            )
        })
        .layer(DefaultBodyLimit::max(body_limit))
        .layer(middleware::map_response(async |mut answer: Response| {
            // A browser must neither keep an answer nor take it for a page.
            answer
                .headers_mut()
                .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
            answer.headers_mut().insert(
                header::X_CONTENT_TYPE_OPTIONS,
                HeaderValue::from_static("nosniff"),
            );
            answer
        }))
        .with_state(services)
}

pub fn openapi_json() -> String {
    let base = OpenApiRouter::with_openapi(<Document as utoipa::OpenApi>::openapi());
    let mut document = base
        .merge(public())
        .merge(signing_in())
        .merge(guarded())
        .into_openapi();
    document.info.license = None;
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("api_key", bearer);
    let body = ContentBuilder::new()
        .schema(Some(Ref::from_schema_name("ErrorBody")))
        .build();
    let error = ResponseBuilder::new()
        .description("An error")
        .content("application/json", body)
        .build();
    for path in document.paths.paths.values_mut() {
        for operation in [
            &mut path.get,
            &mut path.put,
            &mut path.post,
            &mut path.patch,
            &mut path.delete,
        ]
        .into_iter()
        .flatten()
        {
            operation
                .responses
                .responses
                .insert("default".to_owned(), error.clone().into());
        }
    }
    document.to_pretty_json().unwrap_or_default()
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, code) = match self {
            Self::BadRequest(_) => (StatusCode::BAD_REQUEST, "bad_request"),
            Self::BadPlan(_) => (StatusCode::UNPROCESSABLE_ENTITY, "bad_plan"),
            Self::NoMatch(_) => (StatusCode::UNPROCESSABLE_ENTITY, "no_match"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            Self::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::Unauthorized(_) => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            Self::StorageFull => (StatusCode::INSUFFICIENT_STORAGE, "storage_full"),
            Self::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        };
        let message = self.to_string();
        let mark = matches!(self, Self::Forbidden(_))
            .then(|| axum::Extension(guard::Forbidden(message.clone())));
        let diagnostics = if let Self::BadPlan(diagnostics) = self {
            diagnostics
        } else {
            Vec::new()
        };
        (
            status,
            mark,
            Json(ErrorBody {
                code: code.to_owned(),
                message,
                diagnostics,
            }),
        )
            .into_response()
    }
}
