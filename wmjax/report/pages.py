"""The templates of every HTML page. They escape all that is put into them."""

import jinja2

templates = jinja2.Environment(loader=jinja2.PackageLoader("wmjax.report"), autoescape=True, trim_blocks=True)
templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
