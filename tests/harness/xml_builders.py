"""Functions that build HarnessXML source text."""

from xml.sax.saxutils import quoteattr


def build_element(element, content="", /, **attributes):
    attribute_text = "".join(
        f" {name.rstrip('_')}={quoteattr(str(value))}" for name, value in attributes.items()
    )
    return f"<{element}{attribute_text}>{content}</{element}>"


def build_node(id, *children, type="task", **attributes):
    return build_element("node", "".join(children), id=id, type=type, **attributes)


def build_edge(source, target, type="control", **attributes):
    return build_element("edge", from_=source, to=target, type=type, **attributes)


def build_data_edge(source, target, **attributes):
    """Build a data edge. `source` and `target` have the form `node.port`."""
    (source, out), (target, into) = source.split("."), target.split(".")
    return build_edge(source, target, "data", fromPort=out, toPort=into, **attributes)


def _build_ports(kind, port_names, port_values):
    described = {
        name: value if isinstance(value, dict) else {"value": value} for name, value in port_values.items()
    }
    ports = {name: {} for name in port_names} | described
    return build_element(
        f"{kind}s",
        "".join(build_element(kind, name=name, **attributes) for name, attributes in ports.items()),
    )


def build_inputs(*port_names, **port_values):
    """Build <inputs>. A keyword argument is a port's value, or a dict of its attributes."""
    return _build_ports("input", port_names, port_values)


def build_outputs(*port_names, **port_values):
    return _build_ports("output", port_names, port_values)


def build_source(*ports):
    return build_node("src", build_outputs(*ports), type="source")


def build_sink(id="out", **values):
    return build_node(id, build_inputs(**values) if values else "", type="sink")


def build_loop(id, body, *children, kind="forEach", maxIterations=10, **attributes):
    element = build_element(
        "loop", build_element("body", ref=body), kind=kind, maxIterations=maxIterations, **attributes
    )
    return build_node(id, *children, element, type="loop")


def build_document(*parts, id="flow", **attributes):
    """Build a document, grouping `parts` into its resource, artifact, node and edge sections."""
    sections = ""
    for kind in ("resource", "artifact", "node", "edge"):
        members = "\n".join(part for part in parts if part.startswith(f"<{kind} "))
        sections += f"\n<{kind}s>\n{members}\n</{kind}s>" if members else ""
    attributes = {"xmlns": "https://harnessxml.com/spec/1.0", "id": id, "specVersion": "1.0"} | attributes
    return build_element("harness", sections, **attributes)
