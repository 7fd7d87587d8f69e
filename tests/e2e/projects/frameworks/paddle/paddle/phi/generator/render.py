import json
import sys
from pathlib import Path

import jinja2

parsed, name, target = sys.argv[1:]
templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent))
text = templates.get_template(f"{name}.j2").render(ops=json.loads(Path(parsed).read_text()))
Path(target).write_text(f"{text}\n")
