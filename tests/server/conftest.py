import jsonschema
import pytest
import yaml

from tests.support.processes import serving


@pytest.fixture(scope="package")
def server(real_model, embedding_model, tmp_path_factory):
    home = tmp_path_factory.mktemp("server")
    models = [f"smol={real_model}", f"mini={embedding_model}"]
    with serving(home, *models, "--ctx", 2048, "--kv-tokens", 4096) as process:
        process.log = home / "serve.log"
        yield process


def with_nulls(schema):
    """The document mixes OpenAPI 3.0's `nullable` into JSON Schema."""
    if isinstance(schema, list):
        return [with_nulls(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {key: with_nulls(value) for key, value in schema.items()}
    return {"anyOf": [schema, {"type": "null"}]} if schema.get("nullable") is True else schema


@pytest.fixture(scope="package")
def validate(test_data):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    document = yaml.load((test_data / "openai_openapi.yaml").read_text(), loader)
    components = with_nulls(document["components"])

    def check(name, value):
        schema = {"$ref": f"#/components/schemas/{name}", "components": components}
        jsonschema.Draft202012Validator(schema).validate(value)

    return check
