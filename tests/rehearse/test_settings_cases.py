"""The cases in which one setting decides the verdict, against what real Kubernetes did."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.settings_cases import MEASURED, mistake, rehearse_case

pytestmark = [pytest.mark.real_time, pytest.mark.usefixtures("namespaces")]


@pytest.fixture(scope="module")
def results(request):
    """The selected cases. They mostly wait, so they run side by side."""
    names = [t.callspec.params["name"] for t in request.session.items if t.module is request.module]
    with ThreadPoolExecutor(3) as pool:
        yield {name: pool.submit(rehearse_case, name) for name in names}


@pytest.mark.parametrize("name", MEASURED)
def test_a_rehearsal_gives_the_verdict_and_cause_of_the_real_node(results, name):
    result = results[name].result()
    assert mistake(name, result) is None, result["text"]
