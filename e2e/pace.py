"""Tokens keep their pace through a stock nginx, which buffers replies unless told not to."""

import itertools
import json
import statistics
import time
import urllib.request

from servers import Lab, free_address, require

NGINX = """
daemon off;
master_process off;
pid {folder}/nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}/body;
    proxy_temp_path {folder}/proxy;
    fastcgi_temp_path {folder}/fastcgi;
    uwsgi_temp_path {folder}/uwsgi;
    scgi_temp_path {folder}/scgi;
    server {{
        listen {address};
        location / {{ proxy_pass {upstream}; }}
    }}
}}
"""


def median_gap(url: str) -> float:
    """Returns the median time between the events of one stream, in milliseconds."""
    body = {"prompt": "Count slowly.", "max_tokens": 40, "ignore_eos": True, "stream": True}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url + "/v1/completions", json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=60) as reply:
        arrivals = [time.monotonic() for line in reply if line.startswith(b"data: {")]
    require(len(arrivals) > 30, f"only {len(arrivals)} events came from {url}")
    return 1000 * statistics.median(b - a for a, b in itertools.pairwise(arrivals))


def check(lab: Lab) -> None:
    address = free_address()
    sim = lab.start(
        [lab.router, "sim", "--bf16=1", "--fp8=0", "--speed=0.125", "--port", address.split(":")[1]], address
    )
    with lab.gateway([sim]) as gateway:
        address, settings = free_address(), lab.folder / "nginx.conf"
        settings.write_text(NGINX.format(folder=lab.folder, address=address, upstream=gateway.url))
        nginx = lab.start(["nginx", "-e", "stderr", "-c", settings], address)
        nginx.wait()
        direct, relayed = median_gap(sim.url), median_gap(nginx.url)
        nginx.kill()
    sim.kill()
    print(f"Median gap: {direct:.1f} ms from a simulated replica, {relayed:.1f} ms through the gateway and nginx.")
    require(relayed > direct / 2, "tokens arrive in bursts")
