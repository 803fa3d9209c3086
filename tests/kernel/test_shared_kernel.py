"""What one test leaves in the shared kernel does not reach the next."""


def test_names_variables_files_and_settings_go_and_the_cluster_stays(nb):
    pids = nb.value("[task.pid for task in tfnb.current().tasks]")
    nb.run("%%tftask all\nleft = tf = 1")
    nb.run("%%tfdevice ps:0\nshown = tf.Variable(1, name='left'); shown")
    nb.fail("(lambda held: 1 / 0)(shown)", "ZeroDivisionError")
    nb.run("import sys; sys.path.append('left'); os.environ['TFNB_LEFT'] = '1'")
    nb.run("os.mkdir('left'); os.chdir('left'); np = 1")

    nb.restore().use_cluster("2 1")
    assert nb.value("['shown' in globals(), 'TFNB_LEFT' in os.environ, 'left' in os.sys.path]") == [False] * 3
    assert nb.value("[np.__name__, os.getcwd(), os.listdir()]") == ["numpy", str(nb.cwd), []]
    assert "left" not in nb.value("[variable.name for variable in tfnb.variables()]")
    seen = nb.value("""tfnb.current().run("'left' in globals(), tf.__name__", on="all")""")
    assert list(seen.values()) == [(False, "tensorflow")] * 3
    assert nb.value("[task.pid for task in tfnb.current().tasks]") == pids
