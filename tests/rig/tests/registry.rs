//! The registry, over HTTP. Scenarios on schemas prove little unless it refuses what it should.

use reqwest::Method;
use rowtide_rig::registry::Registry;
use serde_json::{Value, json};

fn call(registry: &Registry, method: Method, path: &str, body: Value) -> (u16, Value) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let response = client
            .request(method, registry.url() + path)
            .json(&body)
            .send()
            .await
            .unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    })
}

fn get(registry: &Registry, path: &str) -> (u16, Value) {
    call(registry, Method::GET, path, Value::Null)
}

fn post(registry: &Registry, path: &str, schema: &str) -> (u16, Value) {
    call(registry, Method::POST, path, json!({ "schema": schema }))
}

fn record(fields: Value) -> String {
    json!({ "type": "record", "name": "Row", "fields": fields }).to_string()
}

fn error((status, body): (u16, Value)) -> (u16, u64) {
    (status, body["error_code"].as_u64().expect("an error code"))
}

#[test]
fn a_schema_keeps_its_text_and_its_id() {
    let registry = Registry::start();
    let text = r#"{"type":"long",  "connect.name":"x"}"#;

    assert_eq!(
        post(&registry, "/subjects/a%2Fb/versions", text),
        (200, json!({ "id": 1 }))
    );
    assert_eq!(
        post(&registry, "/subjects/a%2Fb/versions", text),
        (200, json!({ "id": 1 }))
    );
    assert_eq!(
        post(&registry, "/subjects/c/versions", text),
        (200, json!({ "id": 1 }))
    );

    let version = json!({ "subject": "a/b", "version": 1, "id": 1, "schema": text });
    assert_eq!(
        get(&registry, "/schemas/ids/1").1,
        json!({ "schema": text })
    );
    assert_eq!(get(&registry, "/subjects").1, json!(["a/b", "c"]));
    assert_eq!(get(&registry, "/subjects/a%2Fb/versions").1, json!([1]));
    assert_eq!(get(&registry, "/subjects/a%2Fb/versions/latest").1, version);
    assert_eq!(post(&registry, "/subjects/a%2Fb", text).1, version);
}

#[test]
fn backward_compatibility_is_enforced_until_turned_off() {
    let registry = Registry::start();
    let nullable = |kind| json!({ "name": "a", "type": ["null", kind], "default": null });
    post(
        &registry,
        "/subjects/s/versions",
        &record(json!([nullable("int")])),
    );
    let check = "/compatibility/subjects/s/versions/latest?verbose=true";

    let widened = record(json!([nullable("long")]));
    assert_eq!(
        post(&registry, check, &widened).1,
        json!({ "is_compatible": true, "messages": [] })
    );

    let retyped = record(json!([nullable("string")]));
    let required = record(json!([nullable("int"), { "name": "b", "type": "int" }]));
    for schema in [&retyped, &required] {
        assert_eq!(post(&registry, check, schema).1["is_compatible"], false);
        assert_eq!(
            error(post(&registry, "/subjects/s/versions", schema)),
            (409, 409)
        );
    }

    call(
        &registry,
        Method::PUT,
        "/config/s",
        json!({ "compatibility": "NONE" }),
    );
    assert_eq!(
        post(&registry, "/subjects/s/versions", &retyped),
        (200, json!({ "id": 2 }))
    );
    assert_eq!(
        get(&registry, "/config").1,
        json!({ "compatibilityLevel": "BACKWARD" })
    );
}

#[test]
fn errors_carry_the_documented_codes() {
    let registry = Registry::start();
    post(&registry, "/subjects/s/versions", r#""int""#);

    assert_eq!(
        error(get(&registry, "/subjects/other/versions")),
        (404, 40401)
    );
    assert_eq!(
        error(post(
            &registry,
            "/compatibility/subjects/other/versions/latest",
            r#""int""#
        )),
        (404, 40401)
    );
    assert_eq!(
        error(get(&registry, "/subjects/s/versions/2")),
        (404, 40402)
    );
    assert_eq!(error(get(&registry, "/schemas/ids/2")), (404, 40403));
    assert_eq!(
        error(post(&registry, "/subjects/s", r#""long""#)),
        (404, 40403)
    );
    let illegal_name = record(json!([{ "name": "a b", "type": "int" }]));
    assert_eq!(
        error(post(&registry, "/subjects/t/versions", &illegal_name)),
        (422, 42201)
    );

    registry.down();
    assert_eq!(get(&registry, "/subjects").0, 503);
    registry.up();
    assert_eq!(get(&registry, "/subjects").0, 200);
}
