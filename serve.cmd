@echo off
rem Installs makeway into .venv and serves a model, as `make serve` does on other systems.
setlocal
set "launcher=py -3"
%launcher% -V >nul 2>nul
if %errorlevel% neq 0 set "launcher=python"
%launcher% -V >nul 2>nul
if %errorlevel% neq 0 goto no_python
%launcher% "%~dp0scripts\serve.py" %*
exit /b %errorlevel%

:no_python
echo makeway needs Python 3.11 or newer, and no Python was found. 1>&2
echo Install it with `winget install Python.Python.3.13`, and run this command again. 1>&2
exit /b 1
